name: edd2020-sites
description: EDD2020's 3-1 protocol across four sites, with SinGAN replay. Needs a GPU.
task: segmentation
data:
  format: edd2020
  root: ${FEDCSS_DATA}/edd2020
  image_size: 336
sites:                    # by file prefix, which seems to mark the source hospital
  AJ+ACB:
    select: {source: [AJ, ACB]}
    arrivals: &three-one
      - {step: 0, classes: [BE, cancer, HGD]}
      - {step: 1, classes: [polyp]}
      - {step: 2, classes: [suspicious]}
  B: {select: {source: B}, arrivals: *three-one}
  INAB: {select: {source: INAB}, arrivals: *three-one}
  NAF+F: {select: {source: [NAF, F]}, arrivals: *three-one}
model: {backbone: vit_small_patch14_dinov2.lvd142m}
strategy:
  name: plop
  pod: 0                  # pseudo-labels alone, all of them accepted
  quantile: 1
  replay: {generator: singan, preset: fast, size: 168, per_class: 8, sources_per_class: 4}
  loss: san_ce
training: {rounds: 15, updates: 10, loss_stride: 4}
