extends: skin7
description: The GMM against five baselines and joint training, on Skin7 in five orders.
sites: {count: 1}
training:                 # for the strategies that fine-tune the extractor
  optimizer: sgd
  learning_rate: 0.001
  encoder_rate_factor: 1
  weight_decay: 0.0005
  batch_size: 32
  rounds: 1
  epochs: 200
  milestones: [0.35, 0.65, 0.85]
  smallest_crop: 0.8
  flips: both
sweep:
  sites.protocol: [2-1, 2-2]
  method:
    gmm: {}
    lwf: {strategy.name: lwf}
    icarl: {strategy: {name: icarl, classifier: nearest_mean}, privacy.min_count: 1}
    end2end: {strategy: {name: end2end, balanced_rounds: 1}}
    ucir: {strategy.name: ucir}
    dr: {strategy.name: dr}
    joint: {strategy.name: joint}
  sites.order_seed: [0, 1, 2, 3, 4]
