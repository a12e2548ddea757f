"""Finding images that are nearly the same picture, from their grey thumbnails.

Three tests follow each other, each dearer than the last and applied to fewer pairs: the coarse
shapes must be alike, then the shapes must fit, and then the textures.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fedcss.data.fingerprints import SIDE, Bytes
from fedcss.data.textures import Floats, shapes, textures

CANDIDATE, SAME_SHAPES, SAME_TEXTURE = 0.55, 0.7, 0.58
"""The correlations that the three tests ask for."""
REACH = 2
"""One thumbnail is shifted by up to this many pixels to find its best fit on the other."""
FREQUENCIES = 10
"""The search for candidates uses this many of the lowest frequencies along each axis."""
CANDIDATES_EACH = 6
BLOCK = 256
SCALE = 800
"""Descriptions are multiplied by this, to be held as bytes."""

Pairs = NDArray[np.int64]
"""Positions, shaped (pairs, 2)."""


def candidate_pairs(thumbnails: Bytes) -> Pairs:
    """Pair each image with the few earlier ones whose coarse shapes are most like its own.

    All pairs are compared, a block of rows at a time, so that memory stays small.
    """
    coarse = np.empty((len(thumbnails), FREQUENCIES**2), np.float32)
    block = np.empty((BLOCK, len(thumbnails)), np.float32)
    pairs = [np.empty((0, 2), np.int64)]
    for start in range(0, len(thumbnails), BLOCK):
        end = min(start + BLOCK, len(thumbnails))
        coarse[start:end] = _lowest_frequencies(shapes(thumbnails[start:end]))
        rows = np.matmul(coarse[start:end], coarse[:end].T, out=block[: end - start, :end])
        for at, scores in enumerate(rows, start):
            close = np.flatnonzero(scores[:at] >= CANDIDATE)
            if len(close) > CANDIDATES_EACH:
                close = close[np.argpartition(-scores[close], CANDIDATES_EACH)[:CANDIDATES_EACH]]
            if len(close):
                pairs.append(np.stack([close, np.full_like(close, at)], axis=1))
    return np.concatenate(pairs)


def similar_pairs(thumbnails: Bytes, candidates: Pairs) -> Pairs:
    """The candidates that are near-duplicates, with the most similar pair first."""
    pairs = candidates[_best_fits(shapes, thumbnails, candidates) >= SAME_SHAPES]
    scores = _best_fits(textures, thumbnails, pairs)
    order = np.argsort(-scores.round(3), kind="stable")
    return pairs[order[scores[order] >= SAME_TEXTURE]]


def _best_fits(describe: Callable[[Bytes], Floats], thumbnails: Bytes, pairs: Pairs) -> Floats:
    """For each pair, the correlation of its descriptions at the shift where they fit best."""
    needed, rows = np.unique(pairs, return_inverse=True)
    described = np.empty((len(needed), SIDE, SIDE), np.int8)
    for start in range(0, len(needed), BLOCK):
        block = describe(thumbnails[needed[start : start + BLOCK]])
        described[start : start + BLOCK] = (SCALE * block).round().clip(-127, 127)
    scores = np.empty(len(pairs), np.float32)
    for start in range(0, len(pairs), BLOCK):
        fixed, moving = described[rows.reshape(-1, 2)[start : start + BLOCK].T] / np.float32(SCALE)
        moving = np.pad(moving, ((0, 0), (REACH, REACH), (REACH, REACH)))
        fits = [
            np.einsum("nij,nij->n", fixed, moving[:, down : down + SIDE, right : right + SIDE])
            for down, right in product(range(2 * REACH + 1), repeat=2)
        ]
        scores[start : start + BLOCK] = np.max(fits, axis=0)
    return scores


def _lowest_frequencies(described: Floats) -> Floats:
    """The start of each description's cosine transform, which a small shift hardly changes."""
    angles = np.outer(range(FREQUENCIES), np.arange(0.5, SIDE)) * np.pi / SIDE
    waves = np.cos(angles, dtype=np.float32)
    spectra = (waves @ described @ waves.T).reshape(len(described), -1)
    return np.asarray(spectra / (np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-6))
