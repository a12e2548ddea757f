"""Masks whose edges were smoothed, or blurred by lossy compression, made sharp again.

A mask is (height, width) numbers or (height, width, 3) colours. A code is one number, or one colour
packed as 0xrrggbb.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from fedcss.data.decoding import Numbers

Mask = NDArray[np.bool_]

NOISE = 48
"""How far compression moves a pixel that is not on an edge, out of 255."""
FEW_VALUES = 8
"""A lossless mask with no more values than this has no noise, so each value means something."""
NARROWEST_GAP = 24
"""Codes that are nearer than this cannot be told apart once they are blurred."""


class StrayValuesError(Exception):
    """Some pixels are neither a code nor the blurred edge between two."""

    def __init__(self, pixels: Numbers) -> None:
        """`pixels` is (count, channels). The error keeps their values, the commonest first."""
        codes, counts = np.unique(_pack(pixels.T), return_counts=True)
        self.values: list[int] = codes[np.argsort(-counts, kind="stable")].tolist()


def packed(mask: Numbers) -> Numbers:
    """(height, width), with each pixel as a code."""
    return mask if mask.ndim == 2 else _pack(np.moveaxis(mask, 2, 0))


def present(values: Numbers) -> list[int]:
    """In order. A mask is long runs of one value, so only where they end need be sorted."""
    flat = values.ravel()
    return np.unique(np.append(flat[:-1][flat[:-1] != flat[1:]], flat[-1])).tolist()


def is_noisy(codes: Numbers, found: Sequence[int]) -> bool:
    """Whether a lossless mask owes its many values to noise or soft edges, and not to classes."""
    if len(found) <= FEW_VALUES:
        return False
    centres = codes[1:-1, 1:-1]
    corners = (codes[:-2, :-2], codes[:-2, 2:], codes[2:, :-2], codes[2:, 2:])
    solid = centres[np.logical_and.reduce([centres == corner for corner in corners])]
    return not solid.size or len(present(solid)) < 0.75 * len(found)


def planes_of(mask: Numbers) -> Numbers:
    """(channels, height, width), since NumPy is slow over a short last axis."""
    return np.ascontiguousarray(np.moveaxis(np.atleast_3d(mask), 2, 0))


def channels_of(codes: Sequence[int], colour: bool) -> Numbers:
    """(codes, 3) for colours, and (codes, 1) for numbers."""
    column = np.array(codes, np.int64)[:, None]
    return column >> np.array([16, 8, 0]) & 255 if colour else column


def narrowest_gap(codes: Sequence[int], colour: bool) -> int:
    pairs = combinations(channels_of(codes, colour), 2)
    return min((int(abs(one - other).max()) for one, other in pairs), default=255)


def has_area(pixels: Mask, side: int | None = None) -> bool:
    """Whether they hold a square, by default one that is too wide for the rim of a shape."""
    return bool(eroded(pixels, side or rim_width(pixels)).any())


def rim_width(mask: Numbers) -> int:
    return max(5, min(mask.shape[:2]) // 50)


def eroded(pixels: Mask, side: int) -> Mask:
    """The centres of the squares of that side that lie wholly within `pixels`."""
    from scipy.ndimage import minimum_filter

    return minimum_filter(pixels, side, mode="constant") if pixels.any() else pixels


def busy_part(mask: Numbers, margin: int) -> tuple[slice, slice]:
    """A box with a margin around all that is not black."""
    height, width = mask.shape[:2]
    rows = mask.reshape(height, -1)
    box = []
    for lit in (rows.max(1) > 0, rows.max(0).reshape(width, -1).max(1) > 0):
        first, last = int(lit.argmax()), len(lit) - int(lit[::-1].argmax())
        box.append(slice(max(0, first - margin), last + margin))
    return box[0], box[1]


def sharpened(mask: Numbers, codes: Sequence[int], *, noisy: bool) -> NDArray[np.uint8]:
    """For each pixel the position of its code in `codes`.

    The edge between two regions passes through values that may be a third class's. So a pixel
    that is not well inside a region goes to whichever of the two nearest regions it resembles more.
    """
    rim, colour = rim_width(mask), mask.ndim == 3
    reach, gap = max(8, rim), narrowest_gap(codes, colour)
    box = busy_part(mask, 2 * reach) if 0 in codes else (slice(None), slice(None))
    planes, targets = planes_of(mask[box]).astype(np.int16), channels_of(codes, colour)
    errors = np.stack([abs(planes - t.astype(np.int16)[:, None, None]).max(0) for t in targets])
    near = errors <= (min(NOISE, gap // 3) if noisy else 0)
    off: Mask = np.all(~near, axis=0)
    if has_area(off, rim):
        raise StrayValuesError(planes[:, eroded(off, rim)].T)
    cores = np.stack([eroded(one, 3 if min(mask.shape[:2]) < 256 else 5) for one in near])
    chosen = cores.argmax(0).astype(np.uint8)
    unsure: Mask = np.all(~cores, axis=0)
    pixels = planes[:, unsure].T.astype(np.float32)
    first, second = _two_nearest_regions(cores, unsure, reach)
    share, miss = _blend(pixels, targets[first], targets[second])
    chosen[unsure] = np.where(share > 0.5, second, first)

    # What is no blend of its neighbours is a structure too thin to have a core, or a stray value.
    foreign = np.zeros_like(unsure)
    foreign[unsure] = miss > (min(NOISE, gap * 3 // 4) if noisy else 2)
    strays = eroded(foreign & off, 5) if noisy else foreign & off
    if strays.any():
        raise StrayValuesError(planes[:, strays].T)
    isolated = np.zeros_like(unsure)
    isolated[unsure] = first == second
    thin = foreign & (isolated | ~off)
    chosen[thin] = np.square(planes[:, thin][None] - targets[..., None]).sum(1).argmin(0)
    positions = np.full(mask.shape[:2], codes.index(0) if 0 in codes else 0, np.uint8)
    positions[box] = chosen
    return positions


def main_codes(mask: Numbers) -> dict[int, int]:
    """The values or colours that fill some area of a noisy mask, each with its pixel count."""
    from scipy.ndimage import maximum_filter, minimum_filter

    part, colour = mask[busy_part(mask, 8)], mask.ndim == 3
    step = max(1, min(part.shape[:2]) // 200)
    planes = planes_of(part[::step, ::step])
    ranges = maximum_filter(planes, (1, 5, 5)) - minimum_filter(planes, (1, 5, 5))
    flat = planes[:, ranges.max(0) <= _ripple(colour)]
    codes, counts = np.unique(_pack(flat), return_counts=True)
    return merged(dict(zip(codes.tolist(), counts.tolist(), strict=True)), colour)


def merged(counts: dict[int, int], colour: bool) -> dict[int, int]:
    """Count codes that differ only by noise under the commonest of them, or under black."""
    codes = [0, *sorted(counts.keys() - {0}, key=lambda code: (-counts[code], code))]
    channels = channels_of(codes, colour)
    weights, left = np.array([counts.get(code, 0) for code in codes]), np.ones(len(codes), bool)
    clusters = {}
    while left.any():
        centre = int(left.argmax())
        members = left & (abs(channels - channels[centre]).max(1) <= _ripple(colour))
        clusters[codes[centre]] = int(weights[members].sum())
        left &= ~members
    return clusters


def _ripple(colour: bool) -> int:
    """How much compression varies the inside of a region. It treats colours worse than greys."""
    return NOISE if colour else NARROWEST_GAP


def _two_nearest_regions(cores: Mask, unsure: Mask, reach: int) -> tuple[Numbers, Numbers]:
    """For each unsure pixel. With only one region within reach, both are that one."""
    from scipy.ndimage import distance_transform_cdt

    distances = np.full((len(cores) + 1, int(unsure.sum())), np.iinfo(np.int32).max)
    for at, core in enumerate(cores):
        if core.any():
            distances[at] = distance_transform_cdt(~core)[unsure]
    first, second = np.argsort(distances, axis=0, kind="stable")[:2]
    within = distances[second, np.arange(len(second))] <= reach
    return first, np.where(within, second, first)


def _blend(pixels: Numbers, first: Numbers, second: Numbers) -> tuple[Numbers, Numbers]:
    """The share of `second` in the blend that is nearest to each pixel, and how far off it is."""
    way = second - first
    share = (((pixels - first) * way).sum(1) / np.square(way).sum(1).clip(1)).clip(0, 1)
    return share, abs(pixels - first - share[:, None] * way).max(1)


def _pack(planes: Numbers) -> Numbers:
    if len(planes) == 1:
        return planes[0]
    red, green, blue = planes.astype(np.int32)
    return red << 16 | green << 8 | blue
