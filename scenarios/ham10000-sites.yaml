name: ham10000-sites
description: HAM10000's four real sources, with classes arriving over four steps.
task: classification
data:
  format: ham10000
  root: ${FEDCSS_DATA}/ham10000
  image_size: 224
sites:
  rosendahl:
    select: {dataset: rosendahl}
    arrivals:
      - {step: 0, classes: [akiec, bcc]}
      - {step: 1, classes: [bkl, mel]}
      - {step: 2, classes: [nv]}
      - {step: 3, classes: [df, vasc]}
  vidir_modern:
    select: {dataset: vidir_modern}
    arrivals:
      - {step: 0, classes: [mel, bcc]}
      - {step: 1, classes: [nv]}
      - {step: 2, classes: [bkl, df]}
      - {step: 3, classes: [akiec, vasc]}
  vidir_molemax:
    select: {dataset: vidir_molemax}
    arrivals:
      - {step: 1, classes: [nv, mel]}
      - {step: 2, classes: [bkl, df]}
      - {step: 3, classes: [bcc, vasc]}
  vienna_dias:
    select: {dataset: vienna_dias}
    arrivals:
      - {step: 2, classes: [nv, mel, bkl]}
      - {step: 3, classes: [bcc, df, vasc]}
model: {backbone: vit_small_patch14_dinov2.lvd142m}
strategy: {name: gmm}
