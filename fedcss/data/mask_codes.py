"""Finding out which values or colours a set of masks uses, for `fedcss init`."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND
from fedcss.data import mask_edges as edges
from fedcss.data.decoding import Numbers, Raster, decode, has_palette
from fedcss.data.mask_edges import NOISE, StrayValuesError, packed, present
from fedcss.data.mask_regions import TOO_CLOSE, white_region
from fedcss.data.mask_values import MaskError, as_numbers, naming, shown_values, stored_values

MOST_CODES = 32
WHITE = 0xFFFFFF


@dataclass(frozen=True)
class _Found:
    """The codes of one mask. Colours are packed as 0xrrggbb."""

    codes: frozenset[int]
    colour: bool
    blurred: bool
    """Whether the codes are known only to within the noise."""
    border: int
    """The code of most of the outermost pixels."""

    def in_colour(self) -> "_Found":
        if self.colour:
            return self
        grey = 0x010101
        return _Found(
            frozenset(c * grey for c in self.codes), True, self.blurred, self.border * grey
        )


MADE_UP_NAME = re.compile(r"lesion|class (-?\d+|#\w{6})")
"""The names that `suggest_codes` gives to classes."""


def suggest_codes(masks: Sequence[Path]) -> dict[str, int | str]:
    """`data.classes` for some masks. It stops where it cannot tell what they mark."""
    if masks and not look_like_masks(masks):
        raise InputError(
            f"{masks[0].parent}: these are photographs rather than masks; are the images and the "
            "masks swapped?"
        )
    by_index = _indices_are_codes(masks)
    found = [_codes_of(str(path), by_index) for path in masks]
    if colour := any(one.colour for one in found):
        found = [one.in_colour() for one in found]
    codes = _agreed(found, colour)
    if len(codes) > MOST_CODES:
        raise InputError(
            f"{masks[0].parent}: the masks hold {len(codes)} values or colours, which is too many "
            "to be classes; write data.classes yourself"
        )
    if codes <= {0, 1, 255} and not colour and not any({1, 255} <= one.codes for one in found):
        return {"lesion": 255 if 255 in codes or 1 not in codes else 1}
    background = _background(found, codes, colour)
    spelt = {code: f"#{code:06x}" if colour else code for code in sorted(codes)}
    classes = {f"class {name}": name for code, name in spelt.items() if code != background}
    return {BACKGROUND: spelt[background], **classes} if background else classes


def look_like_masks(paths: Sequence[Path]) -> bool:
    """Whether most of these files are flat areas, rather than photographs."""
    some = paths[:: len(paths) // 12 + 1]
    return 2 * sum(looks_like_mask(decode(str(path))) for path in some) >= len(some)


def looks_like_mask(raster: Raster) -> bool:
    """In a mask a few values fill most of the picture, and the rest is no more than edges."""
    step = max(1, min(raster.samples.shape[:2]) // 128)
    pixels = np.atleast_3d(raster.samples[::step, ::step])
    rows = pixels.reshape(-1, pixels.shape[2])
    values = rows @ 2.0 ** (16 * np.arange(rows.shape[1]))
    same = values[1:] == values[:-1]
    _, counts = np.unique(values[1:][same], return_counts=True)
    if np.sort(counts)[-16:].sum() >= 0.7 * len(same):
        return True
    if step > 1 or raster.white != 255 or raster.palette is not None:
        return False
    # A small JPEG is noisy all over, but still has sharp edges between flat areas.
    steps = abs(np.diff(rows.astype(np.int16), axis=0)).max(1)
    sharp = steps.max() > 2 * NOISE and ((steps > 8) & (steps < NOISE)).mean() < 0.3
    return bool(sharp and same.mean() > 0.3 and len(edges.main_codes(raster.samples)) <= 5)


def _indices_are_codes(masks: Sequence[Path]) -> bool:
    """Whether palette masks mark classes by index: each index keeps its colour, 0 is background."""
    colours: dict[int, bytes] = {}
    backgrounds, grey = Counter[int](), True
    for raster in (decode(str(path)) for path in masks if has_palette(str(path))):
        if raster.palette is None:
            continue
        backgrounds[_border_code(raster.samples)] += 1
        for index in present(raster.samples):
            colour = raster.palette[index].tobytes()
            grey &= len(set(colour)) == 1
            if colours.setdefault(index, colour) != colour:
                return False
    if not colours or len(colours) > MOST_CODES:
        return False
    black = [index for index, colour in colours.items() if not any(colour)]
    if backgrounds.most_common(1)[0][0] == 0:
        return not (grey and black == [0])
    return not grey and black in ([], [0])


def _codes_of(path: str, by_index: bool) -> _Found:
    raster = decode(path)
    with naming(path):
        values = stored_values(raster) if _stores_codes(raster, by_index) else shown_values(raster)
        numbers = as_numbers(values)
        pixels = values if numbers is None else numbers
        if raster.lossy and 0 < pixels.max() <= NOISE:
            raise MaskError(TOO_CLOSE)
        codes, blurred = _without_edges(pixels, raster.lossy)
    return _Found(frozenset(codes), numbers is None, blurred, _border_code(pixels))


def _stores_codes(raster: Raster, by_index: bool) -> bool:
    if raster.palette is not None:
        return by_index
    return raster.white_is_zero or raster.samples.dtype.kind == "f" or raster.white in (3, 15)


def _without_edges(pixels: Numbers, lossy: bool) -> tuple[list[int], bool]:
    """The codes that are more than the blur between others, and whether there is any blur."""
    if lossy:
        return [code for code, count in edges.main_codes(pixels).items() if count], True
    found = present(codes := packed(pixels))
    if len(found) <= 2 or pixels.dtype != np.uint8:
        return found, False
    noisy = edges.is_noisy(codes, found)
    if pixels.max() <= MOST_CODES:
        if noisy and 2 * sum(edges.has_area(codes == c, 2) for c in found) < len(found):
            raise MaskError("has smoothed edges between close values; save it without smoothing")
        return found, False
    specks = found[-1] == 255 and found[-2] <= NOISE
    if not (specks or noisy) and all(edges.has_area(codes == code, 3) for code in found):
        return found, False
    if noisy or specks:
        with suppress(MaskError):
            white_region(pixels, lossy=False)
            return [0, 255], True
    if specks:
        return found, False
    main = list(edges.main_codes(pixels))
    if len(main) == 1 and pixels.ndim == 2:  # Its structures are too thin to be flat anywhere.
        main.append(255)
    with suppress(StrayValuesError):
        return [main[at] for at in present(edges.sharpened(pixels, main, noisy=noisy))], True
    return found, False


def _agreed(found: Sequence[_Found], colour: bool) -> set[int]:
    """The codes of all masks. A blurred one counts as the exact code that it is near."""
    exact = {code for one in found if not one.blurred for code in one.codes}
    votes = Counter(_rounded(c, colour) for one in found if one.blurred for c in one.codes)
    clusters = edges.merged({**votes, **dict.fromkeys(exact, len(found) + 1)}, colour)
    return exact | (clusters.keys() & votes.keys())


def _rounded(code: int, colour: bool) -> int:
    """Compression turns 255 into 254, and 0 into 1."""
    (channels,) = edges.channels_of([code], colour)
    channels = np.where(channels <= 15, 0, np.where(channels >= 240, 255, channels))
    return int.from_bytes(bytes(channels.tolist()))


def _background(found: Sequence[_Found], codes: set[int], colour: bool) -> int:
    """Black, unless no mask has any, or colours are drawn on white."""
    ((usual, count),) = Counter(_nearest(one.border, codes, colour) for one in found).most_common(1)
    if count >= 0.9 * len(found) and (0 not in codes or (colour and usual == WHITE)):
        return usual
    return 0


def _nearest(code: int, codes: set[int], colour: bool) -> int:
    ordered = sorted(codes)
    errors = abs(edges.channels_of(ordered, colour) - edges.channels_of([code], colour)).max(1)
    return ordered[errors.argmin()]


def _border_code(pixels: Numbers) -> int:
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    codes, counts = np.unique(packed(border[None]), return_counts=True)
    return int(codes[counts.argmax()])
