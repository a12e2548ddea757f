extends: edd2020-sites-cpu
description: Privacy against utility on EDD2020, for one frame or pair of near-duplicates, by DP-SGD.
model.head_width: 16
strategy.replay: {generator: exemplars, per_class: 1, sources_per_class: 1}
privacy.dp: {epsilon: 8, sample_rate: 0.25, replay_rate: 0.3}
training.rounds: 8
training.updates: 4
training.batch_size: 12
sweep:
  privacy.dp.epsilon: [2, 8, 32]
  data.split.seed: [0, 1, 2]
