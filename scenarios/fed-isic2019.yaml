description: FLamby's six centres of ISIC 2019, split by lesion, with two classes arriving at each step.
task: classification
data: {format: fed-isic2019, root: "${FEDCSS_DATA}/isic2019"}
sites:
  bcn:
    select: {source: bcn}
    arrivals: &pairs
      - {step: 0, classes: [mel, nv]}
      - {step: 1, classes: [bcc, bkl]}
      - {step: 2, classes: [ak, scc]}
      - {step: 3, classes: [df, vasc]}
  vidir_molemax: {select: {source: vidir_molemax}, arrivals: *pairs}
  vidir_modern: {select: {source: vidir_modern}, arrivals: *pairs}
  rosendahl: {select: {source: rosendahl}, arrivals: *pairs}
  msk: {select: {source: msk}, arrivals: *pairs}
  vienna_dias: {select: {source: vienna_dias}, arrivals: *pairs}
strategy: {name: gmm}
