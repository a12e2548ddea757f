description: A user's own aggregator, which remembers something about each site.
task: classification
data: {format: synthetic, images: 120, image_size: 32}
sites: {count: 3, protocol: 4-3}
model: {backbone: test_resnet, pretrained: false}
strategy: {name: lwf}
aggregation: {name: trusted_mean.py, patience: 0.8}
training: {rounds: 2, updates: 2, batch_size: 4}
resources: {cpus_per_site: 1}
