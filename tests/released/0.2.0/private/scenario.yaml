name: private
description: ''
task: classification
seed: 0
data:
  format: synthetic
  image_size: 32
  split:
    test: 0.2
    validation: 0.1
    public: 0.2
    seed: 0
  images: 150
  sources: 3
  seed: 0
model:
  backbone: test_resnet
  architecture: null
  pretrained: false
  head_width: 256
  output_stride: 16
  layers: 1
  group_norm: null
  whitening:
    file: null
    components: 8
strategy:
  name: ncm
aggregation:
  name: fedavg
  weighting: images
training:
  rounds: 2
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
  dp:
    epsilon: 8.0
    noise_multiplier: null
    delta: 1.0e-05
    unit: group
    budget: null
    clip: 1.0
    sample_rate: 0.1
    replay_rate: 0.1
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
  north:
    data: null
    select:
      source:
      - A
      - B
    share: null
    arrivals:
    - step: 0
      classes:
      - nevus
      - melanoma
      retain: null
      select: {}
    - step: 1
      classes:
      - angioma
      retain: null
      select: {}
    joins: null
    leaves: null
  south:
    data: null
    select:
      source:
      - C
    share: null
    arrivals:
    - step: 1
      classes:
      - nevus
      - keratosis
      retain: null
      select: {}
    joins: null
    leaves: null
