extends: gmm-figure-2
description: Four backbones on Skin7, with one new class a step.
sites.protocol: 2-1
sweep:
  model.backbone: [vgg19.tv_in1k, resnet18.tv_in1k, resnet34.tv_in1k, resnet101.tv_in1k]
  method:
    gmm: {}
    lwf: {strategy.name: lwf}
    icarl: {strategy: {name: icarl, classifier: nearest_mean}, privacy.min_count: 1}
    dr: {strategy.name: dr}
  sites.order_seed: [0, 1, 2, 3, 4]
