extends: endovis
description: The generators compared on EndoVis 2017.
sweep:
  strategy.replay.generator: [singan, gpnn, sindiffusion, exemplars]
