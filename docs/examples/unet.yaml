description: An own U-Net with a Dice loss, on wide synthetic frames. Ulcers arrive at step 1.
task: segmentation
data: {format: synthetic, images: 96, image_size: [32, 48]}
sites:
  north:
    select: {source: A}
    arrivals: [{step: 0, classes: [polyp], retain: true}]
  south:
    select: {source: [B, C]}
    arrivals: [{step: 0, classes: [polyp], retain: true}, {step: 1, classes: [ulcer]}]
model:
  network: {name: unet.py, width: 8, depth: 2}
strategy: {name: finetune}
training: {rounds: 2, updates: 20, batch_size: 4, learning_rate: 0.01, dice_weight: 1}
resources: {cpus_per_site: 1}
