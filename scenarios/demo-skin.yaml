name: demo-skin
description: Synthetic dermoscopy at three sites, sharing mixtures. Needs no download.
task: classification
data: {format: synthetic, images: 900, image_size: 64}
sites:
  north:
    select: {source: A}
    arrivals:
      - {step: 0, classes: [nevus, melanoma]}
      - {step: 2, classes: [angioma]}
  south:                  # leaves early
    select: {source: B}
    leaves: 2
    arrivals:
      - {step: 0, classes: [nevus]}
      - {step: 1, classes: [keratosis, carcinoma]}
  east:                   # joins late
    select: {source: C}
    arrivals:
      - {step: 1, classes: [melanoma, keratosis]}
      - {step: 2, classes: [angioma, carcinoma]}
model: {backbone: test_resnet, pretrained: false}
strategy: {name: gmm}
