"""What only the files themselves can tell: whether they open, and what the masks show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND, Task
from fedcss.data.decoding import UPRIGHT, decode, swaps_sides
from fedcss.data.images import RANGE_KEY, storage_of, unused_range, usual_range
from fedcss.data.mask_codes import looks_like_mask
from fedcss.data.mask_regions import Regions
from fedcss.data.mask_values import border_share
from fedcss.data.masks import VOID, Codes, index_colours
from fedcss.data.own import Oddity, OwnData, is_coded
from fedcss.data.source import Item, Source, readable_digest

DARK, LIGHT = 16, 250
"""An image is blank if no value is above the first, or none below the second."""


@dataclass(frozen=True)
class Inspection:
    """What decoding one item has shown. It is remembered as JSON."""

    classes: tuple[str, ...]
    blank: bool = False
    peak: int | None = None
    """The highest value of an image that was taken to use the full range of 16 bits."""
    swapped: bool = False
    """Its image looks like a mask, and its mask like a photograph."""
    turned_alone: bool = False
    """Its image has an orientation tag and a mask has none, and no key says how they fit."""
    bordered: bool = False
    """One class covers the whole border of its frame."""
    hollow: bool = False
    """It is `bordered`, with background inside."""
    rimmed: bool | None = None
    """Whether classes run along the edges of others. It is None without such edges."""
    colours: dict[int, str] = field(default_factory=dict)
    """The colour of each index, if its mask is read by the indices of a palette."""


def inspect(source: Source, task: Task, item: Item, image: Image.Image) -> Inspection:
    """Decode an item's masks, and compare them with its decoded image."""
    found = Inspection(item.classes, _is_blank(image), storage_of(image).peak)
    if task == "classification":
        return found
    own = source if isinstance(source, OwnData) else None
    try:
        masks = source.read_masks(item)
    except InputError:
        if own and _is_swapped(item):
            return replace(found, swapped=True)
        raise
    if own and not own.masks_drawn_on and _is_turned_alone(item, image, masks):
        return replace(found, turned_alone=True)
    _check_sizes(item, image, masks)
    lesions = {name: mask for name, mask in masks.items() if name != VOID and mask.any()}
    bordered = any(border_share(mask) > 0.98 for mask in lesions.values())
    hollow = bordered and not np.logical_or.reduce(list(masks.values())).all()
    found = replace(found, classes=tuple(lesions), bordered=bordered, hollow=hollow)
    if own and is_coded(item):
        colours = {} if own.mask_values else index_colours(item.files[1], own.codes)
        return replace(found, rimmed=_is_rimmed(lesions, own.codes), colours=colours)
    return found


def implausible(
    source: Source, items: Sequence[Item], inspections: Sequence[Inspection]
) -> Iterator[str]:
    """Say where a user's own data, as a whole, were read in a way that cannot have been meant."""
    if not isinstance(source, OwnData):
        return
    findings = _Findings(source, items, inspections)
    # A file that is misread in one way also looks odd in others, so causes come before symptoms.
    yield from list(findings.ambiguities()) or findings.oddities()


@dataclass(frozen=True)
class _Findings:
    source: OwnData
    items: Sequence[Item]
    inspections: Sequence[Inspection]

    def where(self, test: Callable[[Inspection], object]) -> list[Item]:
        return [item for item, one in zip(self.items, self.inspections, strict=True) if test(one)]

    def some(self, items: Sequence[Item], file: int = 0) -> str:
        return f"{len(items)} of {len(self.items)}, such as {items[0].files[file]}"

    def ambiguities(self) -> Iterator[str]:
        peaks = [one.peak for one in self.inspections if one.peak is not None]
        if cause := unused_range(peaks):
            yield (
                f"{cause} ({self.some(self.where(lambda one: one.peak is not None))}); give black "
                f"and white, as in {RANGE_KEY}: {usual_range(0, max(peaks))}"
            )
        if swapped := self.where(lambda one: one.swapped):
            keys = "data.images and data.masks" if self.source.format == "folders" else "columns"
            yield (
                f"images and masks are swapped: there are masks that are photographs "
                f"({self.some(swapped, 1)}), and their images look like masks; exchange the {keys}"
            )
        if own_masks := [item for item in self.items if _is_its_own_mask(item)]:
            yield f"images are the very same file as their masks ({self.some(own_masks)})"
        if turned := self.where(lambda one: one.turned_alone):
            yield (
                f"images are turned by their EXIF or TIFF orientation tag ({self.some(turned)}), "
                "but their masks have no such tag; set data.masks_drawn_on: upright if the masks "
                "fit the images as a viewer shows them, or stored if they ignore the tag"
            )
        yield from self._shifting_palettes()

    def oddities(self) -> Iterator[str]:
        for oddity, problem in self._oddities():
            if oddity not in self.source.allow:
                yield f"{problem}; if this is meant, add {oddity} to data.allow"

    def _oddities(self) -> Iterator[tuple[Oddity, str]]:
        count = len(self.items)
        if len(blank := self.where(lambda one: one.blank)) > count / 2:
            cause = f"images are black or white all over ({self.some(blank)})"
            yield "blank_images", f"{cause}; if they have 16 bits or more, see {RANGE_KEY}"
        if not any(len(item.files) > 1 for item in self.items):
            return
        if not self.where(lambda one: one.classes):
            example = next(item for item in self.items if len(item.files) > 1).files[1]
            cause = f"no mask marks a lesion, as in {example}"
            yield "no_lesions", f"{cause}; see data.classes and data.ignore"
        bordered, hollow = self.where(lambda i: i.bordered), self.where(lambda i: i.hollow)
        if len(bordered) >= 0.9 * count or len(hollow) > max(2, count / 10):
            yield (
                "border_lesions",
                f"a lesion covers the whole border of masks ({self.some(hollow or bordered, 1)}), "
                "as if they were inverted; name the border's value or colour in data.classes, as "
                "in {background: 255, lesion: 0}, or see data.mask_values",
            )
        rimmed = self.where(lambda one: one.rimmed)
        if len(rimmed) > len(self.where(lambda one: one.rimmed is not None)) / 2:
            yield (
                "thin_classes",
                f"one class is a thin rim around another in masks ({self.some(rimmed, 1)}), as "
                "smooth resizing leaves it; resize the originals by the nearest neighbour",
            )

    def _shifting_palettes(self) -> Iterator[str]:
        """An encoder that drops unused colours gives a class another index in each file."""
        first: dict[int | str, tuple[int, str, str]] = {}
        for item, one in zip(self.items, self.inspections, strict=True):
            if len(set(one.colours.values())) < len(one.colours):
                continue
            for index, colour in one.colours.items():
                for key in (index, colour):
                    other = first.setdefault(key, (index, colour, item.files[1]))
                    if other[:2] != (index, colour):
                        yield (
                            f"the palettes of the masks differ: {other[2]} shows index {other[0]} "
                            f"as {other[1]}, and {item.files[1]} index {index} as {colour}; give "
                            "colours in data.classes, or set data.mask_values: stored or shown"
                        )
                        return


def _check_sizes(item: Item, image: Image.Image, masks: Regions) -> None:
    width, height = image.size
    for name, mask in masks.items():
        if mask.shape != (height, width):
            path = item.files[1 + item.masked.index(name) if item.masked else 1]
            sizes = f"{mask.shape[1]} x {mask.shape[0]}, but its image {width} x {height}"
            if mask.shape == (width, height):
                sizes += "; if an orientation tag turns one of them, see data.masks_drawn_on"
            raise InputError(f"{path}: the mask measures {sizes}")


def _is_blank(image: Image.Image) -> bool:
    def blank(pixels: Image.Image) -> bool:
        values = np.asarray(pixels)
        return bool(values.max() <= DARK or values.min() >= LIGHT)

    return blank(image.resize((8, 8), Image.Resampling.NEAREST)) and blank(image)


def _is_swapped(item: Item) -> bool:
    image, mask = map(decode, item.files[:2])
    return looks_like_mask(image) and not looks_like_mask(mask)


def _is_its_own_mask(item: Item) -> bool:
    return readable_digest(item.files[0]) in map(readable_digest, item.files[1:])


def _is_turned_alone(item: Item, image: Image.Image, masks: Regions) -> bool:
    """After a quarter turn of a frame that is not square, the size of a mask settles it."""
    if (tag := storage_of(image).orientation) == UPRIGHT:
        return False
    fits = all(mask.shape == (image.height, image.width) for mask in masks.values())
    if fits and swaps_sides(tag) and image.width != image.height:
        return False
    marks = any(mask.any() for mask in masks.values())
    return marks and any(decode(path).orientation == UPRIGHT for path in item.files[1:])


def _is_rimmed(lesions: Regions, codes: Codes) -> bool | None:
    """Smooth resizing of the numbers 0 and 2 leaves a line of 1 between them."""
    numbers = {name: code for name, code in codes.items() if isinstance(code, int)}
    if len(numbers.keys() - {VOID, BACKGROUND}) < 2 or not lesions:
        return None
    ranks = {code: at for at, code in enumerate(sorted({0, *numbers.values()}))}
    background = ranks[numbers.get(BACKGROUND, 0)]
    labels = np.full(next(iter(lesions.values())).shape, background, np.int16)
    for name, mask in lesions.items():
        labels[mask] = ranks[numbers[name]]
    flat = labels.ravel()
    starts = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    moves = flat[starts] - flat[starts - 1]
    staircases = int(((moves[1:] * moves[:-1] > 0) & (np.diff(starts) <= 3)).sum())
    jumps = int((abs(moves) > 1).sum())
    return staircases > jumps / 3 if staircases + jumps >= 10 else None
