# A small RetinaNet from scratch, sized for two CPU cores and the scenes of `rawdet demo`.
demo:
  detector: retinanet
  backbone: resnet10t
  backbone_weights: random
  config: {neck_channels: 64, head_convs: 1}
  curve: log
  bits: 4
  short_side: 128
  flip: 0.5
  steps: 250
  batch_size: 16
  learning_rate: 0.002
  warmup_steps: 50
  clip_gradients: 10
