extends: edd2020-3-1
description: The generators compared. `fedcss audit --perceptual` gives each run's SIFID and LPIPS.
sweep:
  strategy.replay.generator: [singan, gpnn, sindiffusion, exemplars]
  data.split.seed: [0, 1, 2]
