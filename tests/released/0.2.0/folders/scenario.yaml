name: folders
description: ''
task: classification
seed: 0
data:
  format: folders
  image_size: 32
  split:
    test: 0.2
    validation: 0.1
    public: 0.0
    seed: 0
  classes: {}
  ignore: null
  root: /srv/study
  images: null
  masks: null
  levels: null
model:
  backbone: test_resnet
  architecture: null
  pretrained: false
  head_width: 256
  output_stride: 16
  layers: 1
  group_norm: null
  whitening: null
strategy:
  name: gmm
  components: 2
  variance_floor: 0.002
  priors: counts
  learn_weights: false
  em_rounds: 0
aggregation:
  name: fedavg
  weighting: images
training:
  rounds: 10
  updates: null
  epochs: null
  learning_rate: 0.001
  encoder_rate_factor: null
  optimizer: adamw
  weight_decay: 0.0001
  batch_size: 16
  milestones: []
  smallest_crop: 0.5
  flips: horizontal
  loss_stride: 1
  views: 4
  later:
    rounds: null
    updates: null
    epochs: null
    learning_rate: null
    encoder_rate_factor: null
participation:
  sample: 1.0
  dropout: 0.0
privacy:
  min_count: 3
  dp: null
  secure_aggregation: false
evaluation:
  corruptions: []
  severities:
  - 1
  - 2
  - 3
  - 4
  - 5
  groups: {}
  every: null
resources:
  cpus_per_site: 1
  gpus_per_site: null
retain: false
labelling: overlapped
sites:
  count: 2
  partition: iid
  alpha: 0.5
  protocol: 1-1
  classes: null
  order_seed: null
