name: tiny-skin
description: ''
task: classification
seed: 0
data:
  format: synthetic
  image_size: 32
  split:
    test: 0.2
    validation: 0.1
    seed: 0
  images: 600
  sources: 3
  seed: 0
model:
  backbone: test_resnet
  architecture: null
  pretrained: false
  head_width: 256
  output_stride: 16
strategy:
  name: gmm
  components: 2
  variance_floor: 0.002
  priors: counts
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
  min_count: 10
resources:
  cpus_per_site: 1
  gpus_per_site: null
retain: false
sites:
  north:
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
    - step: 1
      classes:
      - angioma
      retain: null
    joins: null
    leaves: null
  south:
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
    joins: null
    leaves: null
