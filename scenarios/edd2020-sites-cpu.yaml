extends: edd2020-sites
description: edd2020-sites cut down for two cores, with a frozen encoder and tiny generators.
data.image_size: 224
model.head_width: 64
strategy.replay:
  generator: singan
  preset: tiny
  size: 128
  guide: 102              # two cores cannot learn fine detail, so samples start from the source at this size
  per_class: 10
  sources_per_class: 5
training: {rounds: 20, updates: 8, batch_size: 8, encoder_rate_factor: 0, views: 3, loss_stride: 7, flips: both}
