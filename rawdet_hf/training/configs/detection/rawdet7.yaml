# Names that start with an underscore are parts, not whole recipes.
# Where RAWDet-7's paper and code disagree, these follow the code; docs/training.md gives the paper's settings.
_rawdet7:
  backbone: r50
  curve: log-gamma
  bits: 4
  readout: skip # where the data can give it
  short_side: 800
  min_scale: 0.6
  epochs: 140
  optimizer: sgd
  weight_decay: 1.0e-3
  no_decay: nothing
  warmup_steps: 4000
  warmup_start: 1.0e-5
  schedule: cosine

rawdet7/faster-rcnn-r50:
  extends: _rawdet7
  detector: faster-rcnn
  learning_rate: 0.0025
  weight_decay: 1.0e-4
  config: {frozen_stages: -1}

rawdet7/retinanet-r50: {extends: _rawdet7, detector: retinanet, learning_rate: 0.0018}
rawdet7/paa-r50: {extends: _rawdet7, detector: paa, learning_rate: 0.001}
