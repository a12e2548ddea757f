description: A user's own generator of replay, under a stock Flower strategy.
task: segmentation
data: {format: synthetic, images: 48, image_size: 32}
sites: {count: 2, protocol: 3-1}
model: {backbone: test_resnet, pretrained: false, head_width: 8}
strategy:
  name: mib
  replay: {generator: warped.py, strength: 0.15, per_class: 4}
aggregation: {name: flwr.serverapp.strategy.FedYogi, eta: 0.02}
training: {rounds: 2, updates: 2, batch_size: 4}
resources: {cpus_per_site: 1}
