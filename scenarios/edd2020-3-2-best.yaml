extends: edd2020-3-1-best
description: The 3-2 protocol at one site, with the best recipe for SinGAN replay. Needs a GPU.
sites.protocol: 3-2
