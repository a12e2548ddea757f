"""Describing a thumbnail by its local differences in brightness, at equal contrast everywhere.

A black border, a vignette and a flat area count for nothing. A description has the length 1, or
less if most of the picture is flat, so the product of two is a cautious correlation.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fedcss.data.fingerprints import SIDE, Bytes, is_lit

FINEST, COARSEST = 0.7, 2.0
"""Detail is what lies between Gaussian blurs of these widths, in pixels of the thumbnail."""
NEIGHBOURHOOD = 1.5
"""The width of the blur within which contrast is made equal."""
MEDIAN_SIDE = 7
STRONGEST_TEXTURE = 3
"""In grey levels. A glare or a hair then counts no more than the tissue around it."""

Floats = NDArray[np.float32]


def shapes(thumbnails: Bytes) -> Floats:
    """Describe all the detail of each thumbnail. Outlines dominate it."""
    inside = _away_from_borders(thumbnails)
    detail = _blurred(thumbnails.astype(np.float32), inside, FINEST)
    for _ in range(2):  # One pass leaves the curvature of a vignette behind.
        detail -= _blurred(detail, inside, COARSEST)
    return _equalised(detail, inside, faint=0.7, least_area=0.4)


def textures(thumbnails: Bytes) -> Floats:
    """Describe only what a median filter removes: vessels, folds and pigment, but no outline.

    Two round lesions on plain skin have the same shapes, but not the same texture.
    """
    inside, reach = _away_from_borders(thumbnails), MEDIAN_SIDE // 2
    padded = np.pad(thumbnails.astype(np.int32), ((0, 0), (reach, reach), (reach, reach)), "edge")
    windows = sliding_window_view(padded, (MEDIAN_SIDE, MEDIAN_SIDE), axis=(1, 2))
    medians = np.sort(windows.reshape(*thumbnails.shape, -1))[..., MEDIAN_SIDE**2 // 2]
    rest = np.clip(thumbnails - medians, -STRONGEST_TEXTURE, STRONGEST_TEXTURE)
    detail = _blurred(rest.astype(np.float32), inside, FINEST)
    detail -= _blurred(detail, inside, NEIGHBOURHOOD)
    return _equalised(detail, inside, faint=0.3, least_area=0.45)


def _equalised(detail: Floats, inside: Floats, faint: float, least_area: float) -> Floats:
    """Give the detail the same contrast everywhere, and the length 1.

    Detail below `faint` grey levels may come from rounding or compression, and counts less. If
    less than the share `least_area` of a picture has detail, its length stays below 1.
    """
    even = inside * detail / np.sqrt(_blurred(detail**2, inside, NEIGHBOURHOOD) + faint**2)
    energy = np.square(even).sum((1, 2), keepdims=True)
    return np.asarray(even / np.sqrt(np.maximum(energy, least_area * SIDE**2)))


def _away_from_borders(thumbnails: Bytes) -> Floats:
    """1 for each pixel that touches neither a black pixel nor the thumbnail's edge, else 0."""
    lit = np.pad(is_lit(thumbnails), ((0, 0), (1, 1), (1, 1)))
    lit = lit[:, :-2] & lit[:, 1:-1] & lit[:, 2:]
    return (lit[..., :-2] & lit[..., 1:-1] & lit[..., 2:]).astype(np.float32)


def _blurred(values: Floats, inside: Floats, width: float) -> Floats:
    """A Gaussian blur that takes only the pixels inside into account."""
    blur = _gaussian(width)
    return np.asarray(blur @ (values * inside) @ blur.T / (blur @ inside @ blur.T + 1e-6))


@cache
def _gaussian(width: float) -> Floats:
    """The matrix that blurs the columns of a thumbnail."""
    distances = np.subtract.outer(range(SIDE), range(SIDE)) / width
    weights = np.exp(-(distances**2) / 2) * (abs(distances) < 4)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
