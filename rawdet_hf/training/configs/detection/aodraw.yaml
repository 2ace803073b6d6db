# RAW input and sRGB pre-training by default. The paper's other columns are --curve srgb and --backbone-weights.
_aodraw:
  curve: gamma
  bits: none
  gamma: 0.45454545454545453 # 1 / 2.2
  learn_gamma: false
  readout: blend
  short_side: 1024
  max_aspect: 2
  min_scale: 0.78125 # 800
  flip: 0.5
  epochs: 48
  schedule: step
  milestones: [0.6667, 0.9167] # after 32 and 44 epochs

_aodraw-resnet:
  extends: _aodraw
  backbone: r50
  optimizer: sgd
  learning_rate: 0.02
  weight_decay: 1.0e-4
  no_decay: nothing

_aodraw-swin:
  extends: _aodraw
  backbone: swin-t
  learning_rate: 1.0e-4
  no_decay: norms
  warmup_steps: 1000

_aodraw-convnext:
  extends: _aodraw
  backbone: convnext-t
  learning_rate: 2.0e-4
  layer_decay: 0.75
  clip_gradients: 3
  warmup_steps: 1000

_large-cascade: {detector: cascade-rcnn, clip_gradients: 3, config: {box_head: 4conv1fc}}

aodraw/faster-rcnn-r50: {extends: _aodraw-resnet, detector: faster-rcnn}
aodraw/cascade-rcnn-r50: {extends: _aodraw-resnet, detector: cascade-rcnn}
aodraw/cascade-rcnn-r18: {extends: aodraw/cascade-rcnn-r50, backbone: r18}
aodraw/retinanet-r50: {extends: _aodraw-resnet, detector: retinanet, learning_rate: 0.01}
aodraw/gfl-r50: {extends: _aodraw-resnet, detector: gfl, learning_rate: 0.01}

aodraw/sparse-rcnn-r50:
  extends: _aodraw-resnet
  detector: sparse-rcnn
  optimizer: adamw
  learning_rate: 2.5e-5
  clip_gradients: 1

aodraw/deformable-detr-r50:
  extends: _aodraw-resnet
  detector: deformable-detr
  optimizer: adamw
  learning_rate: 1.0e-4
  rate_scales: {backbone: 0.1, sampling_offsets: 0.1, reference_points: 0.1}
  clip_gradients: 0.1
  epochs: 100
  milestones: [0.8]
  warmup_steps: 0

aodraw/faster-rcnn-swin-t: {extends: _aodraw-swin, detector: faster-rcnn}
aodraw/gfl-swin-t: {extends: _aodraw-swin, detector: gfl}
aodraw/cascade-rcnn-swin-t: {extends: [_aodraw-swin, _large-cascade]}
aodraw/faster-rcnn-convnext-t: {extends: _aodraw-convnext, detector: faster-rcnn}
aodraw/gfl-convnext-t: {extends: _aodraw-convnext, detector: gfl}
aodraw/cascade-rcnn-convnext-t: {extends: [_aodraw-convnext, _large-cascade]}

# For data prepared with --form sliced.
aodraw-sliced/cascade-rcnn-swin-t: {extends: aodraw/cascade-rcnn-swin-t, epochs: 12}
aodraw-sliced/cascade-rcnn-convnext-t: {extends: aodraw/cascade-rcnn-convnext-t, epochs: 12}
