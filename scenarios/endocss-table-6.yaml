extends: edd2020-3-1
description: The ablation of pseudo-replay, its mini-batch form and SAN-CE, on PLOP.
sites: {count: 1}
sweep:
  sites.protocol: [4-1, 3-2, 3-1]
  replay:
    none: {strategy.replay: null}
    pooled: {strategy.replay.mixing: pooled}
    mini-batch: {}
  strategy.loss: [ce, san_ce]
  data.split.seed: [0, 1, 2]
