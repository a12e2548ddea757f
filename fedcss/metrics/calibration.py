"""Temperature scaling from sums that sites can add, and the error of the probabilities."""

import numpy as np
from numpy.typing import NDArray

TEMPERATURES = 10 ** (np.arange(-30, 41) / 10)
PLAIN = 30
"""The position of the temperature 1."""
BINS = 15

Reliability = NDArray[np.float64]
"""(temperatures, bins of confidence, [images, confidence, hits, negative log-likelihood])"""


def reliability(scores: NDArray[np.floating], truth: NDArray[np.integer]) -> Reliability:
    """From (images, classes). An image that got no answer has no confidence, and is left out.

    An image whose class the model does not know, such as a withheld one, counts as a mistake. No
    temperature could mend that, so it adds nothing to the likelihood.
    """
    answered = np.isfinite(scores.max(1))
    scores, truth = scores[answered].astype(np.float64), truth[answered]
    behind = scores - scores.max(1, keepdims=True)
    hits, own = scores.argmax(1) == truth, behind[np.arange(len(truth)), truth]
    table = np.zeros((len(TEMPERATURES), BINS, 4))
    for row, temperature in zip(table, TEMPERATURES, strict=True):
        total = np.exp(behind / temperature).sum(1)
        bins = np.minimum(BINS / total, BINS - 1).astype(int)
        losses = np.where(np.isfinite(own), np.log(total) - own / temperature, 0)
        for at, values in enumerate((None, 1 / total, hits, losses)):
            row[:, at] = np.bincount(bins, values, BINS)
    return table


def best_temperature(validation: Reliability) -> int:
    """The position of the one with the highest likelihood. Without images, that of 1."""
    losses = validation[..., 3].sum(1)
    return int(losses.argmin()) if losses.any() else PLAIN


def calibration_error(table: Reliability, position: int) -> float:
    """The gap between confidence and accuracy, averaged over the bins by size, in per cent."""
    images, confidence, hits, _ = table[position].T
    return float(100 * np.abs(confidence - hits).sum() / images.sum()) if images.any() else np.nan
