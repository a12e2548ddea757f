extends: edd2020-3-1
description: PLOP with and without EndoCSS, under 18 corruptions at 5 severities.
evaluation.corruptions: all
sweep:
  endocss:
    without: {strategy.replay: null, strategy.loss: ce}
    with: {}
  data.split.seed: [0, 1, 2]
