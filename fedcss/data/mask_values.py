"""The numbers and colours of a mask file. Some files store one thing and show another."""

from typing import Literal

import numpy as np

from fedcss.core.errors import InputError
from fedcss.data.decoding import Numbers, Raster
from fedcss.data.mask_edges import NOISE, Mask, has_area, planes_of

MaskValues = Literal["stored", "shown"]

TINT = 16
"""How far the channels of a pixel may differ while it still counts as grey."""


def stored_values(raster: Raster, path: str) -> Numbers:
    """The whole numbers in the file: (height, width), or (height, width, 3) for colours."""
    samples = raster.samples
    if samples.dtype.kind == "f":
        if not np.isfinite(samples).all():
            raise InputError(f"{path}: some of its pixels are infinite or not a number")
        if (samples % 1).any():
            if samples.min() < 0 or samples.max() > 1:
                raise InputError(
                    f"{path}: holds fractions beyond 0 to 1, as a label map does after smooth "
                    "resizing; resize it by the nearest neighbour"
                )
            samples = samples * 255 + 0.5
    if samples.dtype != np.uint8:
        samples = samples.astype(np.int64)
    return samples


def shown_values(raster: Raster, path: str) -> Numbers:
    """The greys or colours that a viewer shows, or the stored ones where it would show nothing."""
    if raster.white or raster.palette is not None:
        return raster.eight_bits(0, raster.white or 255)
    stored = stored_values(raster, path)
    low, high = raster.samples.min(), raster.samples.max()
    if raster.samples.dtype.kind == "f" and low >= 0 and high <= 1:
        return raster.eight_bits(0, 1)
    if low >= 0 and 255 < high < 2**16 and (high >= 2**15 or not (stored % 257).any()):
        return raster.eight_bits(0, 65535)
    if raster.white_is_zero:
        return raster.eight_bits(0, 1 if high <= 1 else 255)
    return stored.astype(np.uint8) if low >= 0 and high <= 255 else stored


def visible(raster: Raster) -> Mask | None:
    """Where a mask is not transparent, or None if its alpha channel says nothing."""
    if (alpha := raster.alpha) is None or alpha.min() > 0:
        return None
    if not alpha.any():
        unset = raster.palette is None and (raster.samples != raster.samples[0, 0]).any()
        return None if unset else alpha > 0
    faint = (alpha > 0) & (alpha <= alpha.max() / 2)
    return alpha > 0 if has_area(faint) else (alpha > 0) & ~faint


def blacked_out(values: Numbers, seen: Mask | None) -> Numbers:
    """With background wherever a mask is transparent."""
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
