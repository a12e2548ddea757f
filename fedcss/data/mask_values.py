"""The numbers and colours of a mask file. Some files store one thing and show another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

import numpy as np

from fedcss.core.errors import InputError
from fedcss.data.decoding import Numbers, Raster
from fedcss.data.mask_edges import NOISE, Mask, has_area, planes_of

MaskValues = Literal["stored", "shown"]

TINT = 16
"""How far the channels of a pixel may differ while it still counts as grey."""


class MaskError(Exception):
    """What is wrong with a mask, worded to follow the name of its file."""


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Turn a `MaskError` into an `InputError` that names the file."""
    try:
        yield
    except MaskError as error:
        raise InputError(f"{path}: {error}") from None


def stored_values(raster: Raster) -> Numbers:
    """The whole numbers in the file: (height, width), or (height, width, 3) for colours."""
    if raster.white == 255 or raster.palette is not None:
        return raster.samples
    if raster.white_is_zero and raster.samples.max() > 255:
        return shown_values(replace(raster, white_is_zero=False))
    return _blacked_out(_whole_numbers(raster.samples), _visible(raster))


def shown_values(raster: Raster) -> Numbers:
    """The greys or colours that a viewer shows on black. A shape in alpha alone is white."""
    seen = _visible(raster)
    shown = _blacked_out(_opaque_values(raster), seen)
    return shown if seen is None or shown.any() else seen.astype(np.uint8) * 255


def _opaque_values(raster: Raster) -> Numbers:
    """Small numbers in a deep file stay as they are, since a viewer would show nothing."""
    if raster.white or raster.palette is not None:
        return raster.eight_bits(0, raster.white or 255)
    numbers, low, high = _whole_numbers(raster.samples), raster.samples.min(), raster.samples.max()
    if low < 0 or high >= 2**16:
        return numbers
    if high <= 1 and (raster.samples.dtype.kind == "f" or raster.white_is_zero):
        return raster.eight_bits(0, 1)
    if high <= 255:
        return raster.eight_bits(0, 255)
    return raster.eight_bits(0, 65535) if high >= 2**15 or not (numbers % 257).any() else numbers


def _whole_numbers(samples: Numbers) -> Numbers:
    """Fractions from 0 to 1 are taken for greys."""
    if samples.dtype.kind == "f":
        if not np.isfinite(samples).all():
            raise MaskError("has pixels that are infinite or not a number")
        if (samples % 1).any():
            if samples.min() < 0 or samples.max() > 1:
                raise MaskError(
                    "holds fractions beyond 0 to 1, as a label map does after smooth resizing; "
                    "resize the original by the nearest neighbour"
                )
            samples = samples.astype(np.float32) * 255 + 0.5
    if samples.dtype == np.uint8:
        return samples
    return samples.astype(np.uint8 if samples.min() >= 0 and samples.max() < 256 else np.int64)


def _visible(raster: Raster) -> Mask | None:
    """Where a mask is not transparent, or None if its alpha channel says nothing."""
    if (alpha := raster.alpha) is None or alpha.min() > 0:
        return None
    if not alpha.any():
        unset = raster.palette is None and (raster.samples != raster.samples[0, 0]).any()
        return None if unset else alpha > 0
    faint = (alpha > 0) & (alpha <= alpha.max() / 2)
    return alpha > 0 if has_area(faint) else (alpha > 0) & ~faint


def _blacked_out(values: Numbers, seen: Mask | None) -> Numbers:
    if seen is None:
        return values
    return values * (seen if values.ndim == 2 else seen[..., None])


def as_numbers(values: Numbers) -> Numbers | None:
    """(height, width) if the mask is grey, or has small numbers in its red channel alone."""
    if values.ndim == 2:
        return values
    planes = planes_of(values)  # NumPy is slow over a short last axis.
    highest = planes.max(0)
    peak, spread = int(highest.max()), int((highest - planes.min(0)).max())
    if spread <= min(TINT, peak // 2) or (peak <= NOISE and not planes[1:].any()):
        return highest
    return None


def as_colours(values: Numbers) -> Numbers:
    return values if values.ndim == 3 else np.repeat(values[..., None], 3, 2)


def border_share(mask: Mask) -> float:
    """The share of the outermost pixels that a mask marks."""
    return float(np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean())
