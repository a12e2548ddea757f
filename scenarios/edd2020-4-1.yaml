extends: edd2020-3-1
description: The EndoCSS paper's 4-1 protocol at one site, with its network and settings. Needs a GPU.
sites.hospital.arrivals:
  - {step: 0, classes: [BE, cancer, HGD, polyp]}
  - {step: 1, classes: [suspicious]}
