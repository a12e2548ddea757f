extends: edd2020-3-1
description: Six methods with and without EndoCSS, and both bounds, on EDD2020's three protocols.
sites: {count: 1}
sweep:
  sites.protocol: [4-1, 3-2, 3-1]
  strategy.name: [finetune, joint, lwf, ilt, mib, plop, rcil, acs]
  endocss:
    without: {strategy.replay: null, strategy.loss: ce}
    with: {}
  data.split.seed: [0, 1, 2]
