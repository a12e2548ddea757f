"""Recognising how a folder of a user's data is laid out, for `fedcss init`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold
from fedcss.data.folders import MASK_ENDINGS
from fedcss.data.images import files_below, images_below
from fedcss.data.manifest import MASK_PREFIX
from fedcss.data.mask_codes import suggest_codes
from fedcss.data.paths import Finder
from fedcss.data.records import PART_NAMES
from fedcss.data.tables import Table, read_table

Layout = tuple[Task, dict[str, Any]]
"""The task, and the keys of `data`."""

LANDMARKS: dict[str, tuple[Task, str]] = {
    "originalImages/EDD2020_*": ("segmentation", "edd2020"),
    "201[78]/**/seq*_frame*": ("segmentation", "endovis"),
    "2017/**/left_frames": ("segmentation", "endovis"),
    "train_test_split*": ("classification", "fed-isic2019"),
    "ISIC2018_Task3_Training_GroundTruth*": ("classification", "isic2018"),
    "HAM10000_metadata*": ("classification", "ham10000"),
    "image_class_labels.txt": ("classification", "sd198"),
}
MASK_FOLDER = re.compile(r"mask|label|annot|ground.?truth|^gt$|segmentation", re.IGNORECASE)


def recognise(folder: Path) -> Layout:
    """`folder` may be a manifest too."""
    if folder.is_file():
        return _manifest(read_table(folder, ("image",)))
    for pattern, (task, name) in LANDMARKS.items():
        if any(folder.glob(pattern)):
            return task, {"format": name, "root": folder}
    tables = []
    for path in files_below(folder, deep=False):
        if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
            with suppress(InputError):
                tables.append(read_table(path, ("image",)))
    if len(tables) > 1:
        raise InputError(
            f"{tables[0].path} and {tables[1].path} could both be the manifest; name one"
        )
    return _manifest(tables[0]) if tables else _folders(folder)


def _manifest(table: Table) -> Layout:
    data = {"format": "manifest", "manifest": table.path}
    if "mask" in table.columns and "label" not in table.columns:
        finder, masks = Finder(table.path.parent), []
        for row in table.rows.values():
            with suppress(ValueError):  # The check that follows names what is missing.
                masks.append(finder.find(row["mask"]))
        return "segmentation", data | {"classes": suggest_codes(masks)}
    masked = any(column == "mask" or column.startswith(MASK_PREFIX) for column in table.columns)
    return "segmentation" if masked else "classification", data


def _folders(folder: Path) -> Layout:
    paths = images_below(folder)
    if not (
        tops := sorted(
            {path.relative_to(folder).parts[0] for path in paths if path.parent != folder}
        )
    ):
        raise InputError(f"{folder}: found no table with a column image, and no folders of images")
    masks = [name for name in tops if MASK_FOLDER.search(name)]
    if len(tops) == 2 and len(masks) == 1:
        (images,) = (folder / name for name in tops if name not in masks)
        data = {"format": "folders", "images": images, "masks": folder / masks[0]}
        return "segmentation", data | {"classes": _mask_classes(images, folder / masks[0])}
    levels = [path.relative_to(folder).parts[:-1] for path in paths]
    if any(
        MASK_FOLDER.fullmatch(fold(name).removesuffix("s")) for parts in levels for name in parts
    ):
        raise InputError(
            f"{folder}: has masks, but not as one folder beside one of images; write a manifest"
        )
    return "classification", {"format": "folders", "root": folder, "levels": _levels(levels)}


def _levels(paths: Sequence[tuple[str, ...]]) -> list[str]:
    """Of two levels, the inner one holds classes if its names repeat, and else patients."""
    depth = max(map(len, paths))
    names = [{parts[at] for parts in paths if len(parts) == depth} for at in range(depth)]
    splits = [set(map(fold, level)) <= PART_NAMES.keys() for level in names]
    others = [at for at in range(depth) if not splits[at]]
    meanings = ["label", "group"]
    if len(others) > 1:
        pairs = {(parts[others[0]], parts[others[1]]) for parts in paths if len(parts) == depth}
        meanings = ["site", *meanings] if len(pairs) > len(names[others[1]]) else meanings
    meanings += [f"level {at}" for at in range(depth)]
    return ["split" if split else meanings.pop(0) for split in splits]


def _mask_classes(images: Path, masks: Path) -> Any:
    stems, paths = {fold(path.stem) for path in images_below(images)}, images_below(masks)
    folders = {path.relative_to(images).parts[:-1] for path in images_below(images)}
    names = set()
    for path in paths:
        stem = re.sub(rf"[_-]({'|'.join(MASK_ENDINGS)})$", "", path.stem, flags=re.IGNORECASE)
        if path.relative_to(masks).parts[:-1] not in folders:
            names.add(path.parent.name)
        elif fold(stem) not in stems:
            cuts = (found.start() for found in re.finditer("[_-]", stem))
            names.update([stem[cut + 1 :] for cut in cuts if fold(stem[:cut]) in stems][-1:])
    return sorted(names) or suggest_codes(paths)
