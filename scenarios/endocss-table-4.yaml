extends: endovis
description: The same methods on EndoVis 2017 and then 2018.
sweep:
  strategy.name: [finetune, joint, lwf, ilt, mib, plop, rcil, acs]
  endocss:
    without: {strategy.replay: null, strategy.loss: ce}
    with: {}
  seed: [0, 1, 2]
