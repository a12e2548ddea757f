name: demo-endoscopy
description: Synthetic frames at three sites, with SinGAN replay. Needs no download.
task: segmentation
data: {format: synthetic, images: 360, image_size: 48}
sites:
  north:
    select: {source: A}
    arrivals:
      - {step: 0, classes: [polyp, ulcer]}
      - {step: 2, classes: [tumour]}
  south:                  # labels only polyps at first, and trains on replay alone at step 2
    select: {source: B}
    arrivals:
      - {step: 0, classes: [polyp]}
      - {step: 1, classes: [bleeding]}
  east:                   # joins late
    select: {source: C}
    arrivals:
      - {step: 1, classes: [bleeding, ulcer]}
      - {step: 2, classes: [tumour]}
model: {backbone: test_resnet, pretrained: false, head_width: 32, output_stride: 8}
strategy:
  name: plop
  pod: 0                  # pseudo-labels alone, all of them accepted
  quantile: 1
  replay: {generator: singan, preset: tiny, per_class: 6, sources_per_class: 2}
  loss: san_ce
training: {rounds: 6, updates: 10, batch_size: 12, learning_rate: 0.005}
