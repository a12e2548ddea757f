"""Statistics of features: Gaussian mixtures, moments and whitening."""
