"""Folders of images with masks."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND, IGNORE, fold
from fedcss.data.folders import masks_beside
from fedcss.data.layouts.layout import Layout, by_subfolder, some
from fedcss.data.layouts.levels import add_levels, add_pattern
from fedcss.data.mask_codes import look_like_masks, suggest_codes
from fedcss.data.pairing import IMAGE_ENDING, Pairing
from fedcss.data.paths import MASK_ENDING, MASK_FOLDER, file_key
from fedcss.data.tables import read_text

MASK_WORD = re.compile(
    r"(?<!no[ _-])mask|(?<!un)label(?!l?ed)|annot|ground.?truth|(^|[ _-])gt|segm", re.IGNORECASE
)
OBJECT_MASKS = re.compile(r"object|instance", re.IGNORECASE)
"""Masks that number the objects in an image, where fedcss needs their classes."""
UNSCORED = re.compile(r"test|unlabel+ed|^imagests$", re.IGNORECASE)
MOST_FOLDERS = 12
"""With more subfolders than this, only those that are named as masks are looked into."""
BY_HAND = (
    "Write `format: folders` with data.images and data.masks, or a manifest with the columns "
    "image and mask"
)


def images_with_masks(folder: Path, paths: Sequence[Path]) -> Layout | None:
    """None if nothing in the folder looks like a mask."""
    layout = Layout("segmentation", {"format": "folders"})
    pairing = _two_folders(layout, folder, paths) or _one_tree(folder, paths)
    if not pairing:
        return None
    layout.data |= {"images": pairing.images, "masks": pairing.masks}
    masks = [path for path in paths if pairing.is_mask(path) and path.is_relative_to(pairing.masks)]
    images = [p for p in paths if p.is_relative_to(pairing.images) and not pairing.is_mask(p)]
    if pairing.images == pairing.masks:
        images = _without_unscored(layout, folder, images, masks)
    add_levels(layout, [pairing.folders(path, pairing.images) for path in images])
    add_pattern(layout, images)
    if names := _classes_in_names(pairing, images, masks):
        layout.data["classes"] = names
        layout.comments["classes"] = "where masks overlap, the later class wins"
    elif "label" not in layout.data.get("levels", ()):
        add_codes(layout, masks, folder)
    return layout


def add_codes(layout: Layout, masks: Sequence[Path], folder: Path) -> None:
    """Set `classes` to the values or colours of the masks, named as a labelling tool names them."""
    names = _tool_names(folder)
    codes = {names.get(code, name): code for name, code in suggest_codes(masks).items()}
    if len(codes) > 1 and codes.get(f"class {IGNORE}") == IGNORE:
        layout.doubts.append(
            f"the masks hold {IGNORE} beside other values, which often marks pixels that are not "
            "labelled; if so, move it from data.classes to data.ignore"
        )
    layout.data["classes"] = codes
    layout.comments["classes"] = "rename these as you like"


def _two_folders(layout: Layout, folder: Path, paths: Sequence[Path]) -> Pairing | None:
    subfolders = by_subfolder(folder, paths)
    pairs = _pairs(subfolders)
    if len(pairs) > 1:
        pairs = [pair for pair in pairs if not OBJECT_MASKS.search(pair[1])] or pairs
    if len(pairs) > 1:
        found = some([f"{masks} for {images}" for images, masks in pairs])
        raise InputError(
            f"{folder}: has several folders that look like masks: {found}. {BY_HAND}. Parts of a "
            "split can be arranged as train/images, train/masks, test/images and test/masks"
        )
    if not pairs:
        return None
    ((images, masks),) = pairs
    if MASK_WORD.search(images):
        layout.comments["masks"] = "whatever the folders are called, this one holds the masks"
    if others := [name for name in subfolders if name not in (images, masks)]:
        layout.comments["images"] = f"not used: {some(others)}"
    if others := [n for n in others if not (UNSCORED.search(n) or OBJECT_MASKS.search(n))]:
        layout.doubts.append(
            f"the images in {some(others)} have no masks and are not used; if they show no "
            f"lesion, move them to {images} and give them empty masks"
        )
    return Pairing(folder / images, folder / masks)


def _pairs(subfolders: Mapping[str, Sequence[Path]]) -> list[tuple[str, str]]:
    """Each folder of images with a folder of masks whose files are named after them.

    The content says which is which. Only where it cannot do the folders' names.
    """
    stems = {
        name: {stem for path in paths for stem in _image_stems(path)}
        for name, paths in subfolders.items()
    }
    pairs = set()
    for masks, paths in subfolders.items():
        named = bool(MASK_WORD.search(masks))
        if not named and len(subfolders) > MOST_FOLDERS:
            continue
        for images in subfolders.keys() - {masks}:
            fitting = sum(not stems[images].isdisjoint(_beginnings(path)) for path in paths)
            if 2 * fitting < len(paths):
                continue
            flat, also_flat = look_like_masks(paths), look_like_masks(subfolders[images])
            if flat != also_flat:
                pairs.add((images, masks) if flat else (masks, images))
            elif named and not MASK_WORD.search(images):
                pairs.add((images, masks))
    return sorted(pairs)


def _image_stems(path: Path) -> tuple[str, str]:
    return file_key(path.stem), IMAGE_ENDING.sub("", file_key(path.stem))


def _beginnings(mask: Path) -> list[str]:
    """The stems that a mask's image could have, the longest first."""
    stem = file_key(mask.stem)
    return [stem[: cut.start()] for cut in re.finditer(r"[_-]|$", stem)][::-1]


def _one_tree(folder: Path, paths: Sequence[Path]) -> Pairing | None:
    """Masks beside their images, or in a folder `masks` beside each folder `images`."""
    names = {name for path in paths for name in path.relative_to(folder).parts[:-1]}
    pairing = Pairing(folder, folder)
    stems = {stem for path in paths if not pairing.is_mask(path) for stem in _image_stems(path)}
    masks = [path for path in paths if pairing.is_mask(path)]
    if masks_beside(paths) or any(not stems.isdisjoint(_beginnings(path)) for path in masks):
        return pairing
    suspects = {name for name in names if MASK_WORD.search(name) or MASK_FOLDER.fullmatch(name)}
    if suspects := {n for n in suspects if look_like_masks([p for p in paths if n in p.parts])}:
        raise InputError(
            f"{folder}: {some(suspects)} look like masks, but their files are not named after "
            f"the images. {BY_HAND}"
        )
    return None


def _without_unscored(
    layout: Layout, folder: Path, images: Sequence[Path], masks: Sequence[Path]
) -> list[Path]:
    """Leave out a test folder that comes without masks."""
    bare = by_subfolder(folder, images).keys() - by_subfolder(folder, masks).keys()
    if unscored := sorted(name for name in bare if UNSCORED.search(name)):
        layout.data["exclude"] = unscored
        layout.comments["exclude"] = "these images have no masks"
    return [path for path in images if path.relative_to(folder).parts[0] not in unscored]


def _classes_in_names(pairing: Pairing, images: Sequence[Path], masks: Sequence[Path]) -> list[str]:
    """The classes of masks that are called `<stem>_<class>` or `<class>/<stem>`."""
    keys = pairing.by_key(images).keys()
    folders, stems = {key[:-1] for key in keys}, {key[-1] for key in keys}
    names = set()
    for path in masks:
        stem = MASK_ENDING.sub("", path.stem)
        if pairing.key(path, pairing.masks)[:-1] not in folders:
            names.add(path.parent.name)
        elif stems.isdisjoint((file_key(stem), file_key(path.stem))):
            cuts = [cut.start() for cut in re.finditer("[_-]", stem)]
            names.update([stem[cut + 1 :] for cut in cuts if file_key(stem[:cut]) in stems][-1:])
    if unlikely := [n for n in names if n.isdecimal() or MASK_WORD.search(n)]:
        raise InputError(
            f"{pairing.masks}: the masks are told apart by {some(unlikely)}, which do not look "
            f"like classes. {BY_HAND}"
        )
    return sorted(names)


def _tool_names(folder: Path) -> dict[Any, str]:
    """By value or colour, the classes in CVAT's labelmap.txt or in nnU-Net's dataset.json."""
    names: dict[Any, str] = {}
    with suppress(InputError):
        text = read_text(folder / "labelmap.txt")
        for at, (name, *rgb) in enumerate(re.findall(r"(?m)^([^#:\n]+):(\d+),(\d+),(\d+)", text)):
            names |= {at: name, "#{:02x}{:02x}{:02x}".format(*map(int, rgb)): name}
    with suppress(InputError, ValueError, LookupError, TypeError, AttributeError):
        labels = json.loads(read_text(folder / "dataset.json"))["labels"]
        names |= {int(value): str(name) for name, value in labels.items()}
    return {code: name for code, name in names.items() if fold(name) != BACKGROUND}
