extends: skin7
description: The GMM against iCaRL and LwF on skin7, cut down for two cores.
data.image_size: 64
model.backbone: resnet18.a1_in1k
training: {rounds: 1, updates: 100, batch_size: 32, smallest_crop: 0.8, flips: both}
sweep:
  method:
    gmm: {}
    lwf: {strategy.name: lwf}
    icarl: {strategy: {name: icarl, classifier: nearest_mean}, privacy.min_count: 1}
    icarl-linear: {strategy.name: icarl}
    joint: {strategy.name: joint, training.updates: 400}
  data.split.seed: [0, 1, 2]
