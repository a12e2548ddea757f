extends: ham10000-sites
description: ham10000-sites with the most accurate strategy, which also reveals the most.
model.layers: 4
strategy: {name: lda}
