extends: edd2020-sites-cpu
description: Why FedAvg loses, round by round, with each of class_aware's two remedies alone.
data.split.validation: 0.2
strategy.replay: {generator: exemplars, per_class: 10, sources_per_class: 5, entropy_threshold: 0.5}
evaluation.every: 1
sweep:
  remedy:
    none: {aggregation: {name: fedavg}}
    rows: {aggregation: {name: class_aware, momentum: 0}}
    momentum: {aggregation: {name: fedavgm}}
    both: {aggregation: {name: class_aware}}
