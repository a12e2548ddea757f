description: A user's own metric beside the shipped ones, and another tolerance for NSD.
task: segmentation
data: {format: synthetic, images: 48, image_size: 32}
sites: {count: 2, protocol: 3-1}
model: {backbone: test_resnet, pretrained: false, head_width: 8}
strategy: finetune
training: {rounds: 2, updates: 1, batch_size: 4}
evaluation:
  metrics: [precision.py, {name: nsd, tolerance: 2}]
resources: {cpus_per_site: 1}
