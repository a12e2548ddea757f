extends: edd2020-sites
description: The 3-1 protocol at one site, with the best recipe for SinGAN replay. Needs a GPU.
sites: {count: 1, protocol: 3-1}
strategy.replay.per_class: 20
strategy.replay.sources_per_class: 20
aggregation: {name: fedavg}
training.updates: 15
