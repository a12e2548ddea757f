extends: ham10000-whitened
description: ham10000-sites under differential privacy for one lesion, with each site's own noise.
model.whitening.components: 96
strategy: {name: ncm}
privacy.dp: {epsilon: 4, delta: 1e-5, unit: group}
