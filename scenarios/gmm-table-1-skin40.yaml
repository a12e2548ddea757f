extends: gmm-figure-2-skin40
description: Four backbones on Skin40, with five new classes a step.
sites.protocol: 5-5
sweep:
  model.backbone: [vgg19.tv_in1k, resnet18.tv_in1k, resnet34.tv_in1k, resnet101.tv_in1k]
  method:
    gmm: {}
    lwf: {strategy.name: lwf}
    icarl: {strategy: {name: icarl, classifier: nearest_mean, memory: 100}}
    dr: {strategy: {name: dr, memory: 100}}
  sites.order_seed: [0, 1, 2, 3, 4]
