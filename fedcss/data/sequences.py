"""Finding the frames of a video among files that are numbered in order.

Frames that are a second apart show the same lesion, but their textures no longer fit. What gives
them away is that file after file looks far more like the next one than like files further off.
"""

import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fedcss.data.fingerprints import Bytes
from fedcss.data.near_duplicates import BLOCK, Pairs
from fedcss.data.textures import Floats

FAR = 25
"""Files more than this many places apart show how alike unrelated images are."""
FEWEST_FAR, MOST_FAR = 30, 500
CHANCE = 0.05
"""Two files are alike if at most this share of the far files is closer to either of them."""
WINDOW = 21
"""Files are taken for a video where half of this many in a row are alike to the next one."""
LONGEST_GAP = 3
"""In a video, a frame is also compared with those this many places on, past blurred ones."""
CUT = 4
"""A step of this many times the usual one among the files nearby is a cut to another video."""
HUE_WEIGHT = 3
FLAT = 3
"""A picture is flat if half of it is within this many grey levels of its median."""


def natural_order(path: str) -> list[str | int]:
    """A key that sorts frame9 before frame10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path))]


def consecutive_frames(colours: Bytes) -> Pairs:
    """The pairs that seem to be of one video, given colour thumbnails in file order."""
    if len(colours) <= FAR + FEWEST_FAR:
        return np.empty((0, 2), np.int64)
    looks = _looks(colours)
    limits = _distances_by_chance(looks)
    grey = looks[:, : colours[0, ..., 0].size]
    limits[np.median(abs(grey - np.median(grey, axis=1, keepdims=True)), axis=1) < FLAT] = 0

    def distances(gap: int) -> Floats:
        return np.asarray(np.square(looks[gap:] - looks[:-gap]).sum(axis=1))

    def alike(gap: int) -> NDArray[np.bool_]:
        return np.asarray(distances(gap) < np.minimum(limits[gap:], limits[:-gap]))

    steps = np.pad(distances(1), (WINDOW // 2, WINDOW // 2 + 1), "reflect")
    limits = np.minimum(limits, CUT**2 * np.median(sliding_window_view(steps, WINDOW), axis=1))
    window = np.ones(WINDOW)
    mostly_alike = np.convolve(alike(1), window, "valid") > WINDOW / 2
    in_video = np.convolve(mostly_alike, window) > 0
    pairs = []
    for gap in range(1, LONGEST_GAP + 1):
        first = np.flatnonzero(alike(gap) & in_video[: len(looks) - gap])
        pairs.append(np.stack([first, first + gap], axis=1))
    return np.concatenate(pairs)


def _looks(colours: Bytes) -> Floats:
    """For each thumbnail, the brightness of its pixels and then their hues."""
    pixels = colours.reshape(len(colours), -1, 3).astype(np.float32)
    brightness = pixels.mean(axis=2)
    hues = 255 * pixels / (pixels.sum(axis=2, keepdims=True) + 30)  # Black has no hue.
    return np.concatenate([brightness, HUE_WEIGHT * hues.reshape(len(colours), -1)], axis=1)


def _distances_by_chance(looks: Floats) -> Floats:
    """For each image, the squared distance within which the share CHANCE of the far files lies."""
    sample = np.arange(0, len(looks), -(-len(looks) // MOST_FAR))
    centred = looks - looks.mean(axis=0)
    lengths = np.square(centred).sum(axis=1)
    limits = np.zeros(len(looks), np.float32)
    for rows in np.array_split(np.arange(len(looks)), -(-len(looks) // BLOCK)):
        distances = lengths[rows, None] + lengths[sample] - 2 * centred[rows] @ centred[sample].T
        far = abs(rows[:, None] - sample) > FAR
        ranked = np.sort(np.where(far, distances, np.inf), axis=1)
        counts = far.sum(axis=1)
        found = ranked[np.arange(len(rows)), (CHANCE * counts).astype(int)]
        limits[rows] = np.where(counts >= FEWEST_FAR, found, 0)
    return limits
