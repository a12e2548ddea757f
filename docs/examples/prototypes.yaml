description: A user's own method, which sends prototypes beside LoRA weights.
task: classification
data: {format: synthetic, images: 150, image_size: 32}
sites: {count: 3, protocol: 3-2}
model: {backbone: test_vit, pretrained: false, adapter: {name: lora, rank: 4}}
strategy: {name: prototypes.py, pull: 0.5}
training: {rounds: 2, updates: 2, batch_size: 4}
privacy: {min_count: 3}
resources: {cpus_per_site: 1}
