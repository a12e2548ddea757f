"""From the values or colours of a mask to the region of each class.

These functions raise `MaskError`, whose text continues a sentence that starts with the file's name.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fedcss.core.labels import BACKGROUND
from fedcss.data import mask_edges as edges
from fedcss.data.decoding import Numbers
from fedcss.data.mask_edges import NOISE, Mask, StrayValuesError, is_noisy, packed, present
from fedcss.data.mask_values import MaskError, as_colours, as_numbers

Regions = dict[str, Mask]

TOO_CLOSE = "has values so close that lossy compression has mixed them; save the original as PNG"
_NOT_NUMBERS = (
    "is a colour mask, but data.classes gives numbers; give each class its colour, as in "
    "{polyp: [255, 0, 0]}"
)


def white_region(values: Numbers, *, lossy: bool) -> Mask:
    """What is 1 or 255 in a mask that holds nothing else but 0, soft edges and noise."""
    if (numbers := as_numbers(values)) is None:
        raise MaskError(_NOT_NUMBERS)
    found = [] if lossy else present(numbers)
    if not numbers.any() or set(found) - {0} in ({1}, {255}):
        return numbers > 0
    if lossy and numbers.max() <= NOISE:
        raise MaskError(TOO_CLOSE)
    margin = NOISE if lossy or is_noisy(numbers, found) else 0
    between = (numbers > margin) & (numbers < 255 - margin)
    blurred = len(found) != 2 and numbers.min() >= 0 and 127 < numbers.max() <= 255
    if not blurred or edges.has_area(between):
        raise MaskError(
            f"holds the values {_listing(found or present(numbers))}, where one class was "
            "expected; give each class its value in data.classes"
        )
    return numbers > 127


def only_region(values: Numbers, *, lossy: bool) -> Mask:
    """What is not black in a mask that has one class to itself, in any one value or colour."""
    numbers = as_numbers(values)
    pixels = values if numbers is None else numbers
    found = [] if lossy else present(codes := packed(pixels))
    if found and np.count_nonzero(found) <= 1:
        return codes != 0
    try:
        if numbers is None:
            raise MaskError("holds several colours, where one class was expected")
        return white_region(numbers, lossy=lossy)
    except MaskError:
        if pixels.dtype == np.uint8 and len(main := list(edges.main_codes(pixels))) == 2:
            with suppress(StrayValuesError):
                return edges.sharpened(pixels, main, noisy=lossy or is_noisy(codes, found)) == 1
        raise


def named_regions(
    values: Numbers, names: Mapping[int, str], *, colour: bool, lossy: bool
) -> Regions:
    """The classes that a mask shows. `names` has each by its number, or its colour as 0xrrggbb."""
    if (pixels := as_colours(values) if colour else as_numbers(values)) is None:
        raise MaskError(_NOT_NUMBERS)
    known = list(names)
    apart = edges.narrowest_gap(known, colour) >= edges.NARROWEST_GAP
    if lossy and not apart and pixels.any():
        raise MaskError(TOO_CLOSE)
    found = [] if lossy else present(codes := packed(pixels))
    strays = [code for code in found if code not in names]
    if found and not strays:
        return {names[code]: codes == code for code in found if names[code] != BACKGROUND}
    noisy = lossy or is_noisy(codes, found)
    if lossy or (apart and pixels.dtype == np.uint8):
        try:
            positions = edges.sharpened(pixels, known, noisy=noisy)
            shown = {names[known[at]]: at for at in present(positions)}
            return {name: positions == at for name, at in shown.items() if name != BACKGROUND}
        except StrayValuesError as error:
            strays = error.values
    listed = _listing([f"#{code:06x}" if colour else code for code in strays])
    advice = "name it in data.classes, as a class or as background, or in data.ignore"
    if noisy and not apart:
        advice = "if its edges were smoothed, save it again without smoothing"
    raise MaskError(f"holds {listed}, which no class is given; {advice}")


def _listing(values: Sequence[Any]) -> str:
    return ", ".join(map(str, values[:6])) + (", ..." if len(values) > 6 else "")
