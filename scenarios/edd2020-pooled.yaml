extends: edd2020-sites
description: All of EDD2020 at one site in one step, which is the ceiling. Needs a GPU.
strategy: {name: joint, background_weight: 0.5}
aggregation: {name: fedavg}
training: {rounds: 1, updates: 900, loss_stride: 4, flips: both}
