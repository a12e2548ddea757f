extends: gmm-figure-2
description: The same on Skin40, with iCaRL at three sizes of memory.
data:
  format: sd198
  root: ${FEDCSS_DATA}/sd-198
  last_rank: 40
  split: {test: 0.1667, validation: 0}
privacy.min_count: 1      # one site, whose 100 exemplars leave two a class
sweep:
  sites.protocol: [2-2, 5-5, 10-10]
  method:
    gmm: {}
    lwf: {strategy.name: lwf}
    icarl: {strategy: {name: icarl, classifier: nearest_mean, memory: 100}}
    icarl-200: {strategy: {name: icarl, classifier: nearest_mean, memory: 200}}
    icarl-400: {strategy: {name: icarl, classifier: nearest_mean, memory: 400}}
    end2end: {strategy: {name: end2end, balanced_rounds: 1, memory: 100}}
    ucir: {strategy: {name: ucir, memory: 100}}
    dr: {strategy: {name: dr, memory: 100}}
    joint: {strategy.name: joint}
  sites.order_seed: [0, 1, 2, 3, 4]
