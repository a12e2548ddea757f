"""Distances between the outlines of two masks, as Nikolov et al. (2021) define them.

An outline runs through the corners between pixels. Each corner on it stands for a piece of the
outline, whose length follows from the four pixels around the corner, as in marching squares.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_PIXELS_INSIDE = np.bitwise_count(np.arange(16))
_LENGTHS = np.where(_PIXELS_INSIDE == 2, 1, np.sqrt(0.5))
"""The length of outline at a corner, by its four pixels as the bits of a number."""
_LENGTHS[[0b0110, 0b1001]] = np.sqrt(2)


class Distances(NamedTuple):
    """How far each piece of one outline is from another outline."""

    pixels: NDArray[np.float64]
    """The distances, in rising order."""
    lengths: NDArray[np.float64]
    """The length of each piece, which is its weight."""

    def quantile(self, share: float) -> float:
        """Return the distance within which this share of the outline's length lies."""
        covered = self.lengths.cumsum()
        return float(self.pixels[covered.searchsorted(share * covered[-1] - 1e-9)])


def outline_distances(one: NDArray[np.bool_], other: NDArray[np.bool_]) -> tuple[Distances, ...]:
    """Measure from the first mask's outline to the second's, and back. Empty if a mask is."""
    from scipy.spatial import cKDTree

    if not (one.any() and other.any()):
        return ()
    outlines, found = (_outline(one), _outline(other)), []
    for (corners, lengths), (targets, _) in (outlines, outlines[::-1]):
        tree = cKDTree(targets, leafsize=64, balanced_tree=False)
        pixels = np.asarray(tree.query(corners)[0])
        order = pixels.argsort(kind="stable")
        found.append(Distances(pixels[order], lengths[order]))
    return tuple(found)


def _outline(mask: NDArray[np.bool_]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Find the corners on a mask's outline, and their lengths. Only its bounding box is read."""
    (top, bottom), (left, right) = (np.flatnonzero(mask.any(axis))[[0, -1]] for axis in (1, 0))
    box = np.zeros((bottom - top + 3, right - left + 3), np.uint8)
    box[1:-1, 1:-1] = mask[top : bottom + 1, left : right + 1]
    pairs = 2 * box[:, :-1] + box[:, 1:]
    codes = 4 * pairs[:-1] + pairs[1:]
    corners = np.flatnonzero((codes != 0) & (codes != 0b1111))
    rows, columns = np.divmod(corners, codes.shape[1])
    return np.stack([rows + top, columns + left], 1), _LENGTHS[codes.ravel()[corners]]
