"""Mask files as people have them. A value that nothing explains is an error, never a guess."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from PIL import ImageColor
from pydantic import PlainValidator

from fedcss.core.labels import BACKGROUND
from fedcss.data.decoding import Numbers, Raster, decode, has_palette, upright
from fedcss.data.mask_edges import Mask as Mask
from fedcss.data.mask_edges import packed, present
from fedcss.data.mask_regions import Regions, named_regions, only_region, white_region
from fedcss.data.mask_values import (
    MaskError,
    MaskValues,
    as_numbers,
    border_share,
    naming,
    shown_values,
    stored_values,
)

Codes = Mapping[str, int | str]

VOID = ""
"""Stands for a class where a mask marks pixels that are neither trained on nor scored."""

_CHOOSE = "say which is meant with data.mask_values: stored or shown"


def _code(value: Any) -> int | str:
    try:
        if isinstance(value, list | tuple):
            value = f"rgb({','.join(map(str, value))})"
        if str(value).removeprefix("-").isdecimal():
            return int(value)
        channels = ImageColor.getcolor(str(value), "RGB")
        return "#" + bytes(channels).hex()
    except ValueError:
        raise ValueError("expected a mask value, or a colour as [R, G, B] or '#rrggbb'") from None


Code = Annotated[int | str, PlainValidator(_code)]
"""A pixel value or palette index, or a colour as `#rrggbb`."""


@dataclass(frozen=True)
class MaskOptions:
    """What a user has settled about masks that can be read in two ways."""

    values: MaskValues | None = None
    orientation: int | None = None
    """The tag to turn the mask by, in place of its own."""


AS_FOUND = MaskOptions()


def binary_mask(path: str, options: MaskOptions = AS_FOUND) -> Mask:
    """One class: any one value or colour on black, perhaps with soft edges or compression noise."""
    (mask,) = coded_masks(path, {}, options).values()
    return mask


def coded_masks(path: str, codes: Codes, options: MaskOptions = AS_FOUND) -> Regions:
    """The classes that one file shows, each by its value or colour. Background is 0 or black."""
    raster = decode(path)
    read = partial(_regions, codes=codes, lossy=raster.lossy)
    with naming(path):
        if options.values == "stored" and not (_by_colour(codes) and raster.palette is not None):
            regions = read(stored_values(raster))
        elif options.values or _shows_what_it_stores(raster):
            regions = read(shown_values(raster))
        else:
            regions = _likelier_reading(raster, codes, read)
    tag = options.orientation or raster.orientation
    return {name: np.ascontiguousarray(upright(mask, tag)) for name, mask in regions.items()}


def index_colours(path: str, codes: Codes) -> dict[int, str]:
    """The colour of each palette index but 0, in a mask that is read by its indices."""
    raster = decode(path) if has_palette(path) else None
    if raster is None or raster.palette is None or not _means_stored(raster, codes):
        return {}
    return {at: f"#{raster.palette[at].tobytes().hex()}" for at in present(raster.samples) if at}


def _regions(values: Numbers, codes: Codes, lossy: bool) -> Regions:
    if not codes:
        return {"its class": only_region(values, lossy=lossy)}
    if _is_binary(codes):
        return dict.fromkeys(codes, white_region(values, lossy=lossy))
    return named_regions(values, _names(codes), colour=_by_colour(codes), lossy=lossy)


def _shows_what_it_stores(raster: Raster) -> bool:
    plain = raster.palette is None and raster.alpha is None and not raster.white_is_zero
    return plain and raster.white == 255


def _likelier_reading(raster: Raster, codes: Codes, read: Callable[[Numbers], Regions]) -> Regions:
    """Read the stored numbers or the picture shown, whichever such a file usually means.

    The pixels never choose between the two, since a lesion may fill its frame. But if the usual
    reading makes most of the border a lesion and the other does not, the user has to choose.
    """
    by_stored = _means_stored(raster, codes)
    usual, other = (stored_values, shown_values) if by_stored else (shown_values, stored_values)
    try:
        regions = read(usual(raster))
    except MaskError:
        # A palette's indices change from file to file, so they never stand in for its greys.
        if not (by_stored and _fits(read, other(raster))):
            raise
        regions, other = read(other(raster)), usual
    if sum(map(border_share, regions.values())) > 0.5:
        rival = other(raster)
        if border_share(packed(rival) != 0) <= 0.5 and (by_stored or _fits(read, rival)):
            raise MaskError(f"{_disagreement(raster)}; {_CHOOSE}")
    return regions


def _means_stored(raster: Raster, codes: Codes) -> bool:
    """Whether the codes are more likely the file's own numbers than the greys that it shows."""
    if raster.white_is_zero:
        return True
    if raster.palette is not None:
        return not _by_colour(codes) and _means_indices(raster.samples, raster.palette, codes)
    if raster.white == 1 and not _is_binary(codes) and raster.samples.any():
        _refuse_if_both_are_known(codes)
    return bool(codes) and not _is_binary(codes) and raster.white != 255


def _means_indices(indices: Numbers, palette: Numbers, codes: Codes) -> bool:
    """An optimiser turns greys into a palette in any order, so known greys outrank indices."""
    used = present(indices)
    if len(used) > 1 and len(np.unique(palette[used], axis=0)) == 1:
        return True
    if not codes:
        return False
    if (greys := as_numbers(palette[None])) is None:
        return True
    offered, shown = set(greys[0].tolist()), set(greys[0, used].tolist())
    if _is_binary(codes):
        black_and_white = offered <= {0, 255} and 255 in codes.values()
        return max(used) <= 1 and 1 not in shown and not black_and_white
    if offered == {0, 255} and 255 in shown:
        _refuse_if_both_are_known(codes)
    known = _names(codes).keys()
    return not (offered <= known or (shown <= known and not shown <= {0, 255}))


def _refuse_if_both_are_known(codes: Codes) -> None:
    if {1, 255} <= set(codes.values()):
        raise MaskError(f"stores 0 and 1, and shows 0 and 255; {_CHOOSE}")


def _fits(read: Callable[[Numbers], Regions], values: Numbers) -> bool:
    try:
        read(values)
    except MaskError:
        return False
    return True


def _disagreement(raster: Raster) -> str:
    if raster.white_is_zero:
        cause = "has a TIFF tag which says that white is zero"
    elif raster.palette is not None:
        cause = "has a palette that does not start with black"
    else:
        cause = "is partly transparent"
    return f"{cause}, so its stored values and the picture shown have different backgrounds"


def _names(codes: Codes) -> dict[int, str]:
    """Each class by its number, or by its colour as 0xrrggbb."""
    names = {int(c[1:], 16) if isinstance(c, str) else c: name for name, c in codes.items()}
    if BACKGROUND not in codes:
        names.setdefault(0, BACKGROUND)
    return names


def _by_colour(codes: Codes) -> bool:
    return any(isinstance(code, str) for code in codes.values())


def _is_binary(codes: Codes) -> bool:
    """One class at 1 or 255 takes either value, since people mix the two."""
    return len(codes) == 1 and BACKGROUND not in codes and set(codes.values()) <= {1, 255}
