extends: skin7
description: Extractors from `fedcss pretrain`, trained on more and more classes.
model.architecture: resnet101
sweep:
  classes:
    10: {model.backbone: "${FEDCSS_DATA}/extractors/10.safetensors"}
    50: {model.backbone: "${FEDCSS_DATA}/extractors/50.safetensors"}
    100: {model.backbone: "${FEDCSS_DATA}/extractors/100.safetensors"}
    153: {model.backbone: "${FEDCSS_DATA}/extractors/153.safetensors"}
  set:
    skin7: {}
    skin40:
      data: {format: sd198, root: "${FEDCSS_DATA}/sd-198", last_rank: 40, split: {test: 0.1667, validation: 0}}
      sites: {count: 1, protocol: 5-5}
