extends: edd2020-3-1
description: The EndoCSS paper's EndoVis 2017 and then 2018, whose classes overlap. Needs a GPU.
data:
  format: endovis
  root: ${FEDCSS_DATA}/endovis
  image_size: 512
  split: {validation: 0}  # the official split has none
sites.hospital.arrivals:
  - step: 0
    select: {year: 2017}
    classes: [bipolar forceps, prograsp forceps, large needle driver, monopolar curved scissors,
              ultrasound probe, vessel sealer, grasping retractor]
  - step: 1
    select: {year: 2018}
    classes: [bipolar forceps, prograsp forceps, large needle driver, monopolar curved scissors,
              ultrasound probe, suction instrument, clip applier]
strategy.replay.per_class: 15
strategy.replay.sources_per_class: 15
evaluation.groups:        # the paper's regular, old and new classes
  regular: [background, bipolar forceps, prograsp forceps, large needle driver,
            monopolar curved scissors, ultrasound probe]
  2017 only: [vessel sealer, grasping retractor]
  2018 only: [suction instrument, clip applier]
