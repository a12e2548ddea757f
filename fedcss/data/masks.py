"""Mask files as people have them. A value that nothing explains is an error, never a guess."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor
from pydantic import PlainValidator

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND
from fedcss.data.images import open_picture

Mask = NDArray[np.bool_]
Values = NDArray[np.integer]

VOID = ""
"""Stands for a class where a mask marks pixels that are neither trained on nor scored."""

COMPRESSION_NOISE = 48


def _code(value: Any) -> int | str:
    try:
        if isinstance(value, list | tuple):
            value = f"rgb({','.join(map(str, value))})"
        if str(value).isdecimal():
            return int(value)
        channels = ImageColor.getcolor(str(value), "RGB")
        return "#" + bytes(channels).hex()
    except ValueError:
        raise ValueError("expected a mask value, or a colour as [R, G, B] or '#rrggbb'") from None


Code = Annotated[int | str, PlainValidator(_code)]
"""A pixel value or palette index, or a colour as `#rrggbb`."""


def binary_mask(path: str) -> Mask:
    """One class: 0/1, 0/255 or one colour on black, with soft edges or compression noise."""
    colours = _colours(open_picture(path), path)
    values, spread = _brightness(colours)
    present = _present(values)
    if spread > COMPRESSION_NOISE:
        if np.count_nonzero(_present(_packed(colours))) > 1:
            raise InputError(f"{path}: has several colours, where one class was expected")
        return values > 0
    if np.count_nonzero(present) <= 1:
        return values > 0
    white = 65535 if present[-1] > 255 else 255
    margin = COMPRESSION_NOISE * white // 255 if len(present) > 8 else 0
    if present[-1] <= white // 2 or _has_area((values > margin) & (values < white - margin)):
        listed = _listing(present)
        raise InputError(f"{path}: holds the values {listed}, where one class was expected")
    return values > white // 2


def coded_masks(path: str, codes: Mapping[str, int | str]) -> dict[str, Mask]:
    """The classes that one file shows, each by its value or colour. Background is 0 or black."""
    image = open_picture(path)
    by_colour = any(isinstance(code, str) for code in codes.values())
    names = {_number(code): name for name, code in codes.items()}
    if BACKGROUND not in codes:
        names.setdefault(0, BACKGROUND)
    binary = len(codes) == 1 and set(names) in ({0, 1}, {0, 255}) and names[0] == BACKGROUND
    known = {0, 1, 255} if binary else set(names)
    values = _packed(_colours(image, path)) if by_colour else _values(image, path, known)
    present = _present(values)
    if binary and (len(present) > 2 or set(present) <= known):
        return dict.fromkeys(codes, binary_mask(path))
    if strays := [value for value in present if value not in names]:
        listed = _listing([f"#{value:06x}" if by_colour else value for value in strays])
        advice = "; save it as PNG, without smoothing" if len(strays) > 8 else ""
        raise InputError(f"{path}: holds {listed}, which no class is given{advice}")
    return {names[value]: values == value for value in present if names[value] != BACKGROUND}


def codes_in(path: str) -> set[int | str]:
    """The values or colours of a file, apart from 0 and black."""
    image = open_picture(path)
    colours = _colours(image, path)
    values, spread = _brightness(colours)
    coloured = spread > COMPRESSION_NOISE
    if coloured and image.mode != "P":
        return {f"#{value:06x}" for value in _present(_packed(colours)) if value}
    return {value for value in _present(np.asarray(image) if coloured else values) if value}


def _colours(image: Image.Image, path: str) -> Values:
    """(height, width, 1 or 3), black where it is transparent."""
    if image.mode[0] in "IF":
        values = np.asarray(image)
        if values.min() < 0 or values.max() >= 2**16 or (values % 1).any():
            raise InputError(f"{path}: a mask holds whole numbers from 0 to 65535")
        return values.astype(np.int32)[..., None]
    if not image.has_transparency_data:
        return np.atleast_3d(np.asarray(image.convert("L" if image.mode in "1L" else "RGB")))
    layers = np.asarray(image.convert("RGBA"))
    opaque = layers[..., 3:] > 0
    if opaque.any() and not opaque.all() and not layers[..., :3].any():
        raise InputError(f"{path}: is black, with its shape in the transparency alone")
    return layers[..., :3] * opaque


def _values(image: Image.Image, path: str, known: set[int]) -> Values:
    """An optimiser may have reordered a palette of greys, so known greys outrank indices."""
    values, spread = _brightness(_colours(image, path))
    if image.mode != "P":
        if spread > COMPRESSION_NOISE:
            raise InputError(f"{path}: is a colour mask, but the classes are given as numbers")
        return values
    indices = np.asarray(image)
    if not spread and set(_present(values)) <= known:
        return values
    if values[indices == 0].any() and not values.all():
        raise InputError(f"{path}: black is not first in its palette; give the classes' colours")
    return indices


def _brightness(colours: Values) -> tuple[Values, int]:
    """Each pixel's highest channel, and how far any pixel is from grey."""
    planes = np.ascontiguousarray(np.moveaxis(colours, 2, 0))  # NumPy is slow over a short axis.
    highest = planes.max(0)
    return highest, int((highest - planes.min(0)).max())


def _present(values: Values) -> list[int]:
    """In order. A mask is long runs of one value, so only where they end need be sorted."""
    flat = values.ravel()
    return np.unique(np.append(flat[:-1][flat[:-1] != flat[1:]], flat[-1])).tolist()


def _packed(colours: Values) -> Values:
    red, green, blue = np.broadcast_to(colours, (*colours.shape[:2], 3)).astype(np.int32).T
    return (red << 16 | green << 8 | blue).T


def _number(code: int | str) -> int:
    return int(code[1:], 16) if isinstance(code, str) else code


def _has_area(pixels: Mask) -> bool:
    """Whether there is more to them than the rim of a shape."""
    from scipy.ndimage import minimum_filter

    return bool(minimum_filter(pixels, max(5, min(pixels.shape) // 50), mode="constant").any())


def _listing(values: list[Any]) -> str:
    return ", ".join(map(str, values[:6])) + (", ..." if len(values) > 6 else "")
