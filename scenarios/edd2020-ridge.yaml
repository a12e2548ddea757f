extends: edd2020-sites
description: edd2020-sites from sums over patches, in one round a step. Runs on a CPU.
strategy: {name: ridge, features: 4096, balance: 0.65, penalty: 0.2}
privacy.min_count: 3      # the default of 10 withholds up to half of the frames of cancer
data.split.validation: 0  # the settings are chosen; the test part stays the same
