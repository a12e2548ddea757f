extends: edd2020-sites
description: Five sites, each of which labels one class and takes every other for background.
sites:                    # a frame goes to the specialist for the rarest class that it shows
  BE: {share: {BE: 1}, arrivals: [{step: 0, classes: BE}]}
  cancer: {share: {cancer: 1}, arrivals: [{step: 0, classes: cancer}]}
  HGD: {share: {HGD: 1}, arrivals: [{step: 0, classes: HGD}]}
  polyp: {share: {polyp: 1}, arrivals: [{step: 0, classes: polyp}]}
  suspicious: {share: {suspicious: 1}, arrivals: [{step: 0, classes: suspicious}]}
data.split.validation: 0  # the settings are chosen; the test part stays the same
strategy: {name: ridge, features: 4096, balance: 0.65, penalty: 0.2, pseudo_labels: true}
