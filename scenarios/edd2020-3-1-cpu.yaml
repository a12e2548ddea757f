extends: edd2020-sites-cpu
description: edd2020-sites-cpu with all its images at one site, to show what federation costs.
sites: {count: 1, protocol: 3-1}
strategy.replay.per_class: 20
strategy.replay.sources_per_class: 10
aggregation: {name: fedavg}
training.updates: 15
