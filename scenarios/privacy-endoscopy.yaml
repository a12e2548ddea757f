extends: edd2020-sites-cpu
description: Privacy against utility on EDD2020, by DP-SGD on a small head.
model.head_width: 16
strategy.replay: {generator: exemplars, per_class: 1, sources_per_class: 1}
privacy.dp: {epsilon: 8, sample_rate: 0.15, replay_rate: 0.5}
training.rounds: 12
training.updates: 8
training.views: 1
sweep:
  privacy.dp.epsilon: [8, 64, 512]
  data.split.seed: [0, 1, 2]
