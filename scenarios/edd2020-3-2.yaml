extends: edd2020-3-1
description: The EndoCSS paper's 3-2 protocol at one site, with its network and settings. Needs a GPU.
sites.hospital.arrivals:
  - {step: 0, classes: [BE, cancer, HGD]}
  - {step: 1, classes: [polyp, suspicious]}
