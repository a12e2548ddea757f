"""A segmenter's answer at an image's own size."""

import numpy as np
from numpy.typing import NDArray

MOST_SCORES = 2**22
"""The interpolated scores that are held at once."""
_RULED_OUT = -1e30
"""This stands for minus infinity, which cannot be interpolated."""


def enlarged_labels(scores: NDArray[np.floating], height: int, width: int) -> NDArray[np.uint8]:
    """Return the top class of (classes, rows, columns) scores after a bilinear resize.

    Between four pixels that agree on their top class, that class is on top too. So scores are
    interpolated only along the edges of the regions. Where there is no answer, the class is 0.
    """
    scores = np.fmax(scores, _RULED_OUT)
    top = scores.argmax(0).astype(np.uint8)
    if top.shape == (height, width):
        return top
    (above, below, down), (left, right, across) = map(_neighbours, top.shape, (height, width))
    around = np.pad(top, (0, 1), "edge")
    edges = (top != around[1:, :-1]) | (top != around[:-1, 1:]) | (top != around[1:, 1:])
    labels, unsettled = (one.take(left, 1).take(above, 0) for one in (top, edges))
    by_pixel = np.ascontiguousarray(scores.reshape(len(scores), -1).T)
    pending, most = np.flatnonzero(unsettled), MOST_SCORES // len(scores)
    for start in range(0, len(pending), most):
        y, x = np.divmod(pending[start : start + most], width)
        upper, lower = (
            _between(by_pixel.take(row + left[x], 0), by_pixel.take(row + right[x], 0), across[x])
            for row in (above[y] * top.shape[1], below[y] * top.shape[1])
        )
        labels[y, x] = _between(upper, lower, down[y]).argmax(1)
    return labels


def _neighbours(
    old: int, new: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
    """For each new pixel of a line, find the two old ones around it, and the second's weight."""
    places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    return (
        np.floor(places).astype(int),
        np.ceil(places).astype(int),
        (places % 1).astype(np.float32),
    )


def _between(
    start: NDArray[np.floating], end: NDArray[np.floating], weights: NDArray[np.float32]
) -> NDArray[np.floating]:
    return start + weights[:, None] * (end - start)
