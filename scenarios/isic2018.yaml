extends: skin7
description: skin7 on the ISIC 2018 release, with its official test set if that is there.
data: {format: isic2018, root: "${FEDCSS_DATA}/isic2018"}
