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
model: {backbone: vit_small_patch14_dinov2.lvd142m, layers: 3, head_width: 128}
strategy:
  name: sure
  replay: {generator: singan, preset: fast, size: 224, per_class: 12, sources_per_class: 6}
  loss: san_ce
aggregation: {name: class_aware}
training:
  rounds: 20
  updates: 8
  loss_stride: 4
  flips: both
  later: {encoder_rate_factor: 0}   # the encoder learns at step 0, and then cannot forget
