"""AUROC and average precision, from histograms that add over sites.

Images are ranked by the softmax probability of a class. Since the probabilities of `gmm` and `lda`
round to 0 and 1, and those of `ncm` hardly differ, the bins are laid over the log-odds instead.
Their width is in proportion to the distance from even odds, so they suit scores of any scale.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedcss.metrics.confusion import Scores

SMALLEST, BINS_PER_E_FOLD, BINS = 1e-7, 256, 2**15
"""The bins are 0.4% wide, for log-odds from 1e-7 to beyond 1e20, of either sign."""

Histogram = NDArray[np.int32]
"""A row for each bin that is not empty: its number, the images of its class, and the others.

The bins of a class are numbered from its highest score, and follow those of the class before.
"""


def histogram(scores: NDArray[np.floating], truth: NDArray[np.integer]) -> Histogram:
    """Count (images, classes) scores, each class against all the others."""
    steps = np.arcsinh(_log_odds(scores.astype(np.float64)) / SMALLEST) * BINS_PER_E_FOLD
    classes = np.arange(scores.shape[1])
    bins = np.fmin(BINS / 2 - steps, BINS - 1).clip(0).astype(np.int64) + classes * BINS
    own = truth[:, None] == classes
    return merged([np.stack([bins, own, ~own], -1).reshape(-1, 3)])


def merged(histograms: Sequence[Histogram]) -> Histogram:
    """Add histograms, bin by bin."""
    bins, *counts = np.concatenate(histograms).T
    filled, places = np.unique(bins, return_inverse=True)
    return np.stack([filled, *(np.bincount(places, one) for one in counts)], 1).astype(np.int32)


def ranking_scores(counted: Histogram, classes: int) -> dict[str, Scores]:
    """Return each class's `auroc` and `average_precision`, in per cent.

    The order within a bin is unknown, so an image is taken to be in the middle of its bin. Images
    for which the model rules a class out are truly tied, and count as one threshold.
    """
    bins, own, others = counted.T
    label = bins // BINS
    positives, negatives = (np.bincount(label, one, classes) for one in (own, others))
    own_above = own.cumsum() - own - (positives.cumsum() - positives)[label]
    others_above = others.cumsum() - others - (negatives.cumsum() - negatives)[label]
    passed = np.where(bins % BINS == BINS - 1, 1, 0.5)
    hits = own_above + 1 + passed * (own - 1)
    precision = hits / (hits + others_above + passed * others).clip(1)
    misordered = np.bincount(label, own * (others_above + others / 2), classes)
    defined = np.where(positives * negatives > 0, 100, np.nan)
    return {
        "auroc": defined * (1 - misordered / (positives * negatives).clip(1)),
        "average_precision": defined
        * np.bincount(label, own * precision, classes)
        / positives.clip(1),
    }


def _log_odds(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute log(p / (1 - p)) without forming p, and shift it so that equal scores give 0."""
    never = np.full((len(scores), 1), -np.inf)
    rivals = (np.isfinite(scores).sum(1, keepdims=True) - 1).clip(1)
    with np.errstate(invalid="ignore"):
        before = np.logaddexp.accumulate(np.hstack([never, scores[:, :-1]]), 1)
        after = np.logaddexp.accumulate(np.hstack([never, scores[:, :0:-1]]), 1)[:, ::-1]
        return scores - np.logaddexp(before, after) + np.log(rivals)
