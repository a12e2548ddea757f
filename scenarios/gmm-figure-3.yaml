extends: gmm-figure-2-skin40
description: The number of components, and the order of classes against iCaRL, on Skin40.
sites.protocol: 5-5
sweep:
  method:
    gmm-1: {strategy.components: 1}
    gmm-2: {}
    gmm-3: {strategy.components: 3}
    gmm-5: {strategy.components: 5}
    gmm-10: {strategy.components: 10}
    icarl: {strategy: {name: icarl, classifier: nearest_mean, memory: 100}}
  sites.order_seed: [0, 1, 2, 3, 4]
