extends: edd2020-sites
description: Whether the fast SinGAN preset scores as well as the authors' schedule. Needs a GPU.
sweep:
  strategy.replay.preset: [fast, authors]
  data.split.seed: [0, 1, 2]
