# AODRaw's real-time detectors: from scratch, within 1280², for the paper's numbers of epochs.
_aodraw-yolo:
  extends: _aodraw
  backbone: own
  backbone_weights: random
  short_side: 1280
  max_aspect: 1
  min_scale: 1
  mosaic: 1
  batch_size: 64
  optimizer: sgd
  learning_rate: 0.01
  nesterov: true
  weight_decay: 5.0e-4
  schedule: cosine
  milestones: []
  ema_decay: 0.9999

aodraw/yolox-tiny: {extends: _aodraw-yolo, detector: yolox, epochs: 300}
aodraw/yolov6-n: {extends: _aodraw-yolo, detector: yolov6, epochs: 400, momentum: 0.937}

aodraw/yolov8-n:
  extends: _aodraw-yolo
  detector: yolov8
  epochs: 500
  momentum: 0.937
  # The usual 0.01, 5e-4 and 10 are for a loss that is summed over 64 frames. Ours is a mean.
  learning_rate: 0.64
  weight_decay: 7.8e-6
  clip_gradients: 0.156

aodraw/yolo-ms-xs:
  extends: _aodraw-yolo
  detector: yolo-ms
  epochs: 300
  mixup: 0.5
  optimizer: adamw
  nesterov: false
  learning_rate: 0.001
  weight_decay: 0.05
  warmup_steps: 1000
