description: The EndoCSS paper's 3-1 protocol at one site, with its network and settings. Needs a GPU.
task: segmentation
data:
  format: edd2020
  root: ${FEDCSS_DATA}/edd2020
  image_size: 512
sites:
  hospital:
    arrivals:
      - {step: 0, classes: [BE, cancer, HGD]}
      - {step: 1, classes: [polyp]}
      - {step: 2, classes: [suspicious]}
model: {backbone: resnet101.tv_in1k}
strategy:
  name: plop
  replay: {generator: singan, preset: authors, per_class: 10, sources_per_class: 10, start_level: 0}
  loss: san_ce
aggregation: {name: fedavg}
training:                 # one round a step, so that momentum is never reset within it
  optimizer: sgd
  batch_size: 16
  rounds: 1
  epochs: 30
  learning_rate: 0.01
  encoder_rate_factor: 1
  later: {epochs: 15, learning_rate: 0.001}
