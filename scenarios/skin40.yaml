extends: skin7
description: The GMM paper's protocol on the 40 largest classes of SD-198, five at a step.
data:
  format: sd198
  root: ${FEDCSS_DATA}/sd-198
  last_rank: 40
  split: {test: 0.1667, validation: 0}
sites: {count: 1, protocol: 5-5, order_seed: 0}
