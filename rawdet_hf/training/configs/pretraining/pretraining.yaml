# The student starts as its teacher. What differs is the input, so the first layers learn fastest.
_from-teacher:
  steps: 30000
  batch_size: 128
  learning_rate: 2.0e-5
  warmup_steps: 20
  weight_decay: 0.01
  clip_gradients: 5

convnext-t: {extends: _from-teacher, backbone: convnext-t, layer_decay: 1.5}
swin-t: {extends: _from-teacher, backbone: swin-t, layer_decay: 1.75}
r18: {extends: _from-teacher, backbone: r18, layer_decay: 1.75}
r50: {extends: r18, backbone: r50}

# AODRaw's: from scratch on ImageNet-1k, with each architecture's official schedule.
_paper:
  start: random
  epochs: 300
  rand_augment: 9
  erase: 0.25
  mixup: 0.8
  cutmix: 1.0
  eval_crops: 50000

paper/convnext-t:
  extends: _paper
  backbone: convnext-t
  batch_size: 4096
  accumulation: 4
  learning_rate: 4.0e-3
  warmup_steps: 6260 # 20 epochs
  warmup_start: 0
  drop_path: 0.1
  ema_decay: 0.9999

paper/swin-t:
  extends: _paper
  backbone: swin-t
  batch_size: 1024
  learning_rate: 1.0e-3
  warmup_steps: 25040 # 20 epochs
  clip_gradients: 5
  drop_path: 0.2
