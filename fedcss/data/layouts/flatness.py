"""Telling masks from photographs by their content."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedcss.data.images import open_picture

SAMPLE = 12
FLAT_SHARE = 0.7


def look_like_masks(paths: Sequence[Path]) -> bool:
    """Whether most pixels of the first few files are just like their neighbours."""
    pictures = (np.asarray(open_picture(str(path)).convert("L")) for path in paths[:SAMPLE])
    shares = [(pixels[:, 1:] == pixels[:, :-1]).mean() for pixels in pictures]
    return bool(shares) and bool(np.median(shares) > FLAT_SHARE)
