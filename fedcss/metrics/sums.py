"""What a site reports of its held-out images. All of it adds over sites, and over folds."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from fedcss.metrics.ranking import merged

Sums = dict[str, NDArray[Any]]
"""The arrays of one model on some images, under the names below. None has a row for an image."""

CONFUSION = "confusion"
"""The confusion matrix. A run of an early version has nothing else."""
RANKING = "ranking"
"""In classification, the histogram of `fedcss.metrics.ranking`."""
PERCENTAGE, QUANTITY = "percentage.", "quantity."
"""With a metric's name, these name its `group_sums`. Only a score in per cent gets intervals."""
PREFIXES = {"test": "", "validation": "validation_"}
"""The held-out parts, each with what stands before the names of its metrics."""


def add(one: Mapping[str, NDArray[Any]], other: Sums) -> Sums:
    """Return the sums of two sets of images that share no group. Either may be empty."""
    both = {
        name: merged([array, other[name]]) if name == RANKING else array + other[name]
        for name, array in one.items()
        if name in other
    }
    return {**one, **other, **both}
