description: For `fedcss pretrain`, the GMM paper's extractor, on the classes of SD-198 outside Skin40.
task: classification
data:
  format: sd198
  root: ${FEDCSS_DATA}/sd-198
  first_rank: 41
  split: {test: 0.1, validation: 0}
sites: {count: 1}
model: {backbone: resnet101.tv_in1k}
strategy: {name: joint, balance: 0}
training:
  optimizer: sgd
  learning_rate: 0.01
  encoder_rate_factor: 1
  weight_decay: 0.0005
  batch_size: 32
  rounds: 12              # checkpoints, ten epochs apart
  epochs: 10
  milestones: [0.292, 0.583, 0.875]
  smallest_crop: 0.8
  flips: both
