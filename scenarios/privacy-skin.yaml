extends: ham10000-private
description: Privacy against utility on HAM10000, for one lesion.
sweep:
  strategy.name: [ncm, gmm, lda]
  privacy.dp.epsilon: [1, 2, 4, 8, 32]
  data.split.seed: [0, 1, 2]
