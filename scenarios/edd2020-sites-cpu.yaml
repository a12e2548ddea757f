name: edd2020-sites-cpu
description: edd2020-sites cut down for two cores, with a frozen encoder and tiny generators.
task: segmentation
data:
  format: edd2020
  root: ${FEDCSS_DATA}/edd2020
  image_size: 224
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
model: {backbone: vit_small_patch14_dinov2.lvd142m, head_width: 128}
strategy:
  name: plop
  pod: 0                  # pseudo-labels alone, all of them accepted
  quantile: 1
  replay:
    generator: singan
    preset: tiny
    size: 160
    guide: 100            # two cores cannot learn fine detail, so samples start from the source at this size
    per_class: 6
    sources_per_class: 6
  loss: san_ce
training:
  rounds: 20
  updates: 10
  learning_rate: 0.003
  encoder_rate_factor: 0
  views: 3
  loss_stride: 7
