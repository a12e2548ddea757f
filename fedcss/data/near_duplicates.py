"""Finding images that are nearly the same picture, by their texture.

Texture here means the local differences in brightness, with the contrast made equal everywhere.
The outline of a lesion then counts only for the small share of the picture that it covers, and a
black border, a vignette or a flat area counts for nothing.
"""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fedcss.data.fingerprints import SIDE, Bytes, is_lit

SIMILAR = 0.75
"""Two images whose textures correlate at least this much are near-duplicates."""
FINEST, COARSEST = 0.7, 2.0
"""Texture is what lies between Gaussian blurs of these widths, in pixels of the thumbnail."""
NEIGHBOURHOOD = 1.5
"""The width of the blur within which contrast is made equal."""
FAINT = 0.7
"""Texture below this many grey levels may come from rounding or compression, and counts less."""
LEAST_TEXTURED = 0.4
"""A picture with texture in a smaller share of its area cannot reach a correlation of 1."""
REACH = 2
"""One thumbnail is shifted by up to this many pixels to find its best fit on the other."""
FREQUENCIES = 10
"""The search for candidates uses this many of the lowest frequencies along each axis."""
CANDIDATE = 0.6
CANDIDATES_EACH = 6
BLOCK = 256

Floats = NDArray[np.float32]
Pairs = NDArray[np.int64]
"""Positions, shaped (pairs, 2)."""


def candidate_pairs(thumbnails: Bytes) -> Pairs:
    """Pair each image with the few earlier ones whose coarse texture is most like its own.

    All pairs are compared, a block of rows at a time, so that memory stays small.
    """
    coarse = np.empty((len(thumbnails), FREQUENCIES**2), np.float32)
    pairs = [np.empty((0, 2), np.int64)]
    for start in range(0, len(thumbnails), BLOCK):
        end = start + BLOCK
        coarse[start:end] = _lowest_frequencies(_texture(thumbnails[start:end]))
        for at, scores in enumerate(coarse[start:end] @ coarse[:end].T, start):
            close = np.flatnonzero(scores[:at] >= CANDIDATE)
            if len(close) > CANDIDATES_EACH:
                close = close[np.argpartition(-scores[close], CANDIDATES_EACH)[:CANDIDATES_EACH]]
            if len(close):
                pairs.append(np.stack([close, np.full_like(close, at)], axis=1))
    return np.concatenate(pairs)


def similar_pairs(thumbnails: Bytes, candidates: Pairs) -> Pairs:
    """The candidates that are near-duplicates, with the most similar pair first."""
    scores = np.zeros(len(candidates), np.float32)
    for start in range(0, len(candidates), BLOCK):
        first, second = candidates[start : start + BLOCK].T
        scores[start : start + BLOCK] = similarity(thumbnails[first], thumbnails[second])
    order = np.argsort(-scores.round(3), kind="stable")
    return candidates[order[scores[order] >= SIMILAR]]


def similarity(first: Bytes, second: Bytes) -> Floats:
    """For each pair of thumbnails, the correlation of their textures where they fit best."""
    fixed = _texture(first)
    moving = np.pad(_texture(second), ((0, 0), (REACH, REACH), (REACH, REACH)))
    fits = [
        np.einsum("nij,nij->n", fixed, moving[:, down : down + SIDE, right : right + SIDE])
        for down, right in product(range(2 * REACH + 1), repeat=2)
    ]
    return np.asarray(np.max(fits, axis=0))


def _texture(thumbnails: Bytes) -> Floats:
    """The texture of each thumbnail, scaled to the length 1, or less if most of it is flat."""
    inside = _away_from_borders(thumbnails)

    def blurred(values: Floats, width: float) -> Floats:
        blur = _gaussian(width)
        return blur @ (values * inside) @ blur.T / (blur @ inside @ blur.T + 1e-6)

    detail = blurred(thumbnails.astype(np.float32), FINEST)
    for _ in range(2):  # One pass leaves the curvature of a vignette behind.
        detail -= blurred(detail, COARSEST)
    texture = inside * detail / np.sqrt(blurred(detail**2, NEIGHBOURHOOD) + FAINT**2)
    energy = np.square(texture).sum((1, 2), keepdims=True)
    return np.asarray(texture / np.sqrt(np.maximum(energy, LEAST_TEXTURED * SIDE**2)))


def _away_from_borders(thumbnails: Bytes) -> Floats:
    """1 for each pixel that touches neither a black pixel nor the thumbnail's edge, else 0."""
    lit = np.pad(is_lit(thumbnails), ((0, 0), (1, 1), (1, 1)))
    lit = lit[:, :-2] & lit[:, 1:-1] & lit[:, 2:]
    return (lit[..., :-2] & lit[..., 1:-1] & lit[..., 2:]).astype(np.float32)


def _lowest_frequencies(textures: Floats) -> Floats:
    """The start of each texture's cosine transform, which a small shift hardly changes."""
    angles = np.outer(range(FREQUENCIES), np.arange(0.5, SIDE)) * np.pi / SIDE
    waves = np.cos(angles, dtype=np.float32)
    spectra = (waves @ textures @ waves.T).reshape(len(textures), -1)
    return np.asarray(spectra / (np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-6))


@cache
def _gaussian(width: float) -> Floats:
    """The matrix that blurs the columns of a thumbnail."""
    distances = np.subtract.outer(range(SIDE), range(SIDE)) / width
    weights = np.exp(-(distances**2) / 2) * (abs(distances) < 4)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
