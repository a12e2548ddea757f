extends: edd2020-sites-cpu
description: The EndoCSS paper's comparisons on 3-1 at one site, cut down for two cores.
sites: {count: 1, protocol: 3-1}
strategy:
  name: plop
  replay: {generator: singan, preset: tiny, size: 128, guide: 102, per_class: 10, sources_per_class: 5}
  loss: san_ce
aggregation: {name: fedavg}
training.rounds: 1
training.updates: 200
sweep:
  method:
    finetune: {strategy: {name: finetune}}
    joint: {strategy: {name: joint}, training.updates: 600}
    mib: {strategy: {name: mib}}
    mib-endocss: {strategy.name: mib}
    plop: {strategy: {name: plop}}
    plop-san: {strategy.replay: null}
    plop-pr: {strategy.replay.mixing: pooled, strategy.loss: ce}
    plop-pr-mb: {strategy.loss: ce}
    plop-pr-san: {strategy.replay.mixing: pooled}
    plop-endocss: {}
    plop-all: {strategy: {name: plop, quantile: 1}}
    plop-all-endocss: {strategy.quantile: 1}
    plop-gpnn: {strategy.replay: {generator: gpnn, size: 56, per_class: 10, sources_per_class: 5}}
    plop-sindiffusion:
      strategy.replay: {generator: sindiffusion, size: 64, width: 8, iterations: 100, batch_size: 2,
                        learning_rate: 0.005, start: 0.1, sampling_steps: 10, per_class: 10, sources_per_class: 5}
    plop-exemplars: {strategy.replay: {generator: exemplars, per_class: 10, sources_per_class: 5}}
  data.split.seed: [0, 1, 2]
