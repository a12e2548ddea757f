"""Mask files as people have them. A value that nothing explains is an error, never a guess."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from PIL import ImageColor
from pydantic import PlainValidator

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND
from fedcss.data import mask_edges as edges
from fedcss.data.decoding import Numbers, decode, has_palette, upright
from fedcss.data.mask_edges import FEW_VALUES, NOISE, StrayValuesError, packed, present
from fedcss.data.mask_edges import Mask as Mask
from fedcss.data.mask_values import (
    MaskValues,
    as_colours,
    as_numbers,
    blacked_out,
    border_share,
    shown_values,
    stored_values,
    visible,
)

Codes = Mapping[str, int | str]
Regions = dict[str, Mask]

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
    file = _MaskFile(path, options)
    return file.upright(file.one_class("one class", None))["one class"]


def coded_masks(path: str, codes: Codes, options: MaskOptions = AS_FOUND) -> Regions:
    """The classes that one file shows, each by its value or colour. Background is 0 or black."""
    file = _MaskFile(path, options)
    if _is_binary(codes):
        return file.upright(file.one_class(*next(iter(codes.items()))))
    return file.upright(file.several_classes(codes))


def index_colours(path: str, codes: Codes) -> dict[int, str]:
    """The colour of each palette index in a mask that is read by its indices."""
    if _by_colour(codes) or _is_binary(codes) or not has_palette(path):
        return {}
    file = _MaskFile(path, AS_FOUND)
    if (palette := file.raster.palette) is None or not file.prefers_stored(_names(codes)):
        return {}
    return {index: f"#{palette[index].tobytes().hex()}" for index in present(file.stored())}


class _MaskFile:
    """One decoded mask, and the ways to read it."""

    def __init__(self, path: str, options: MaskOptions) -> None:
        self.path, self.options, self.raster = path, options, decode(path)
        self.seen = visible(self.raster)

    def stored(self) -> Numbers:
        values = stored_values(self.raster, self.path)
        return values if self.raster.palette is not None else blacked_out(values, self.seen)

    def shown(self) -> Numbers:
        return blacked_out(shown_values(self.raster, self.path), self.seen)

    def upright(self, regions: Regions) -> Regions:
        tag = self.options.orientation or self.raster.orientation
        return {name: np.ascontiguousarray(upright(one, tag)) for name, one in regions.items()}

    def one_class(self, name: str, code: int | str | None) -> Regions:
        """`code` is 1 or 255, or None for a file that has a class to itself."""
        raster, indexed = self.raster, self.raster.palette is not None

        def read(values: Numbers) -> Regions:
            if code and not indexed and as_numbers(values) is None:
                raise self._colours_for_numbers()
            return {name: self._marked(values)}

        def read_stored() -> Regions:
            return read(self.stored())

        def read_shown() -> Regions:
            shown = self.shown()
            if self.seen is not None and not shown.any():  # The shape is in the alpha channel.
                return {name: self.seen}
            return read(shown)

        if indexed:
            by_index = code == 1 and self.shown().max() != 1 and raster.samples.max() <= 1
            return self._either(read_stored, read_shown, by_index or self._hides_indices())
        if raster.white_is_zero or self.seen is not None:
            return self._either(read_stored, read_shown, raster.white_is_zero)
        return read_shown()

    def several_classes(self, codes: Codes) -> Regions:
        names, colour = _names(codes), _by_colour(codes)

        def read(values: Numbers) -> Regions:
            pixels = as_colours(values) if colour else as_numbers(values)
            if pixels is None:
                raise self._colours_for_numbers()
            return self._regions(pixels, names)

        def read_stored() -> Regions:
            return read(self.stored())

        def read_shown() -> Regions:
            return read(self.shown())

        raster = self.raster
        if self.seen is not None and raster.palette is None and self.seen.any():
            self._refuse_shape_in_alpha()
        if colour and not raster.white_is_zero:
            return read_shown()
        if raster.white == 255 and raster.palette is None and not raster.white_is_zero:
            return read_shown()
        return self._either(read_stored, read_shown, self.prefers_stored(names))

    def prefers_stored(self, names: Mapping[int, str]) -> bool:
        """An optimiser turns greys into a palette in any order, so known greys outrank indices."""
        raster = self.raster
        if self.options.values:
            return self.options.values == "stored"
        if raster.white_is_zero or not (raster.white == 1 or raster.palette is not None):
            return True
        if raster.palette is None:
            greys = np.array([0, 255])
        elif (greys := as_numbers(raster.palette[None])) is None:
            return True
        if self._hides_indices():
            return True
        if not set(present(greys)) <= names.keys():
            used = set(present(greys.ravel()[raster.samples]))
            return used <= {0, 255} or not used <= names.keys()
        if set(present(greys)) == {0, 255} and 1 in names and self.shown().any():
            raise InputError(f"{self.path}: stores 0 and 1, and shows 0 and 255; {_CHOOSE}")
        return False

    def _hides_indices(self) -> bool:
        """Whether a palette shows several indices as one colour, and so cannot be what is meant."""
        if (palette := self.raster.palette) is None or self.seen is not None:
            return False
        used = present(self.raster.samples)
        return len(used) > 1 and len(np.unique(palette[used], axis=0)) == 1

    def _either(
        self, stored: Callable[[], Regions], shown: Callable[[], Regions], stored_first: bool
    ) -> Regions:
        """The likelier reading, unless it does not fit, or the other has a likelier background."""
        if self.options.values:
            return stored() if self.options.values == "stored" else shown()
        try:
            regions = stored() if stored_first else shown()
        except InputError:
            # A palette's indices change from file to file, so they never stand in for its greys.
            if not stored_first or (rival := _if_it_fits(shown)) is None:
                raise
            return rival
        if sum(map(border_share, regions.values())) > 0.5:
            others = self.shown() if stored_first else self.stored()
            clear = border_share(packed(others) != 0) <= 0.5
            if clear and (stored_first or _if_it_fits(stored) is not None):
                raise InputError(f"{self.path}: {self._disagreement()}; {_CHOOSE}")
        return regions

    def _disagreement(self) -> str:
        if self.raster.white_is_zero:
            cause = "its TIFF tag says that white is zero"
        elif self.raster.palette is not None:
            cause = "its palette does not start with black"
        else:
            cause = "it is partly transparent"
        return f"{cause}, so its stored values and the picture shown have different backgrounds"

    def _marked(self, values: Numbers) -> Mask:
        """Whatever is not background, in a file of one class."""
        numbers = as_numbers(values)
        pixels = values if numbers is None else numbers
        codes = packed(pixels)
        found = [] if self.raster.lossy else present(codes)
        if found and np.count_nonzero(found) <= 1:
            return codes != 0
        noisy = self.raster.lossy or len(found) > FEW_VALUES
        if numbers is not None:
            peak, margin = numbers.max(), NOISE if noisy else 0
            if peak == 0:
                return numbers > 0
            between = (numbers > margin) & (numbers < 255 - margin)
            if 127 < peak <= 255 and numbers.min() >= 0 and not edges.has_area(between):
                return numbers > 127
        if pixels.dtype == np.uint8 and len(main := list(edges.main_codes(pixels))) == 2:
            with suppress(StrayValuesError):
                return edges.sharpened(pixels, main, noisy=noisy) == 1
        if self.raster.lossy and pixels.max() <= NOISE:
            raise self._too_close()
        held = "several colours" if numbers is None else f"the values {_listing(present(codes))}"
        raise InputError(
            f"{self.path}: holds {held}, where one class was expected; give each class its value "
            "or colour in data.classes"
        )

    def _regions(self, pixels: Numbers, names: Mapping[int, str]) -> Regions:
        colour, known = pixels.ndim == 3, list(names)
        apart = edges.narrowest_gap(known, colour) >= edges.NARROWEST_GAP
        if self.raster.lossy:
            if not apart and pixels.any():
                raise self._too_close()
            strays, noisy = [], True
        else:
            found = present(codes := packed(pixels))
            strays, noisy = [code for code in found if code not in names], len(found) > FEW_VALUES
            if not strays:
                return {names[c]: codes == c for c in found if names[c] != BACKGROUND}
        if self.raster.lossy or (apart and pixels.dtype == np.uint8):
            try:
                positions = edges.sharpened(pixels, known, noisy=noisy)
                regions = {names[known[at]]: positions == at for at in present(positions)}
                return {name: one for name, one in regions.items() if name != BACKGROUND}
            except StrayValuesError as error:
                strays = error.values
        listed = _listing([f"#{code:06x}" if colour else code for code in strays])
        advice = "name it in data.classes, as a class or as background, or in data.ignore"
        if noisy and not apart:
            advice = "if its edges were smoothed, save it again without smoothing"
        raise InputError(f"{self.path}: holds {listed}, which no class is given; {advice}")

    def _refuse_shape_in_alpha(self) -> None:
        if not self.shown().any() and self.options.values != "shown":
            raise InputError(
                f"{self.path}: is black, with a shape in its transparency alone; give its class "
                "the value 255, or set data.mask_values: shown if it marks nothing"
            )

    def _too_close(self) -> InputError:
        return InputError(
            f"{self.path}: lossy compression has mixed up values that are this close; save the "
            "original mask as PNG"
        )

    def _colours_for_numbers(self) -> InputError:
        return InputError(
            f"{self.path}: is a colour mask, but data.classes gives numbers; give each class its "
            "colour, as in {polyp: [255, 0, 0]}"
        )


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


def _if_it_fits(reading: Callable[[], Regions]) -> Regions | None:
    try:
        return reading()
    except InputError:
        return None


def _listing(values: Sequence[Any]) -> str:
    return ", ".join(map(str, values[:6])) + (", ..." if len(values) > 6 else "")
