extends: ham10000-sites
description: ham10000-sites with the same messages, after a whitening fitted on public lesions.
data.split.public: 0.15
model.layers: 4
model.whitening: {components: 256}
strategy: {name: gmm, priors: uniform, variance_floor: 1}
