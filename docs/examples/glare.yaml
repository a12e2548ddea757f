description: A user's own augmentation beside the shipped ones, with Dice and focal terms and replay.
task: segmentation
data: {format: synthetic, images: 48, image_size: [32, 48]}
sites: {count: 2, protocol: 3-1}
model: {backbone: test_resnet, pretrained: false, head_width: 8}
strategy:
  name: mib
  loss: san_ce
  replay: {generator: exemplars, per_class: 2}
training:
  rounds: 2
  updates: 2
  batch_size: 4
  dice_weight: 1
  focal_gamma: 2
  augmentations: [colour, {name: glare.py, radius: 0.15}, quarter_turns, scale]
resources: {cpus_per_site: 1}
