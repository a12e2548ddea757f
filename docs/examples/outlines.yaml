description: A user's own reader, for lesions that are outlined as polygons.
task: segmentation
data: {format: outlines.py, root: "${FEDCSS_DATA}/outlines", image_size: 32}
sites:
  north: {select: {hospital: north}, arrivals: [{step: 0, classes: [polyp]}]}
  south: {select: {hospital: south}, arrivals: [{step: 1, classes: [polyp, ulcer]}]}
model: {backbone: test_resnet, pretrained: false, head_width: 8}
strategy: {name: mib}
training: {rounds: 2, updates: 2, batch_size: 4}
resources: {cpus_per_site: 1}
