name: skin7
description: The GMM paper's protocol on HAM10000 at one site, with an ImageNet ResNet-101.
task: classification
data:
  format: ham10000
  root: ${FEDCSS_DATA}/ham10000
  image_size: 224
sites:
  hospital:
    arrivals:
      - {step: 0, classes: [akiec, bcc]}
      - {step: 1, classes: [bkl, df]}
      - {step: 2, classes: [mel, nv]}
      - {step: 3, classes: [vasc]}
model: {backbone: resnet101.tv_in1k}   # the paper's was trained further on other skin diseases
strategy: {name: gmm, components: 2, priors: counts}
