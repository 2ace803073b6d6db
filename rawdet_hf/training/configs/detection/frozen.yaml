# Only the quantizer trains. --model names the detector; the default is MM-Grounding-DINO Swin-T.
frozen:
  detector: frozen
  curve: gamma
  bits: 4
  steps: 200
  batch_size: 4
  probe: true
  learning_rate: 0.1
  warmup_steps: 0
  flip: 0.5

# RAWDet-7's own setting. The paper names no optimizer or batch size.
rawdet7/frozen:
  extends: frozen
  curve: log-gamma
  readout: skip # where the data can give it
  epochs: 50
  batch_size: 16
  probe: false
  learning_rate: 1.0e-5
  schedule: constant
  flip: 0
