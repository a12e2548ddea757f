"""A user's own data, laid out in folders."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import field_validator

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold
from fedcss.data.cells import part_named
from fedcss.data.columns import refuse_overlooked, with_roles
from fedcss.data.images import files_below, images_below
from fedcss.data.pairing import Pairing
from fedcss.data.paths import MASK_ENDING, file_key
from fedcss.data.ranges import Ranges, range_of
from fedcss.data.records import Record, RecordedData, items_of
from fedcss.data.source import Item
from fedcss.data.tables import Row, Table
from fedcss.scenario.options import LocalPath, Name, Names

Folder = tuple[str, ...]


class Folders(RecordedData):
    """A folder for each class under `root`, or `images` and `masks` matched by file stem."""

    root: LocalPath | None = None
    """In classification, the folder that holds a folder of images for each class."""
    images: LocalPath | None = None
    """In segmentation, the folder of the images."""
    masks: LocalPath | None = None
    """In segmentation, the folder of the masks, whose files are named after their images."""
    levels: Names | None = None
    """What each level of folders above an image stands for, such as [site, split, label]."""
    pattern: Name | None = None
    """A regular expression that finds the group in a file's stem; named parts become columns."""
    ranges: Ranges | None = None
    """The numbers of the files in each video or other group, such as [1-25, 26-50]."""
    exclude: Names | None = None
    """Files and folders to leave out, by name or path, with `*` for any text."""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    def catalogue(self, task: Task) -> list[Item]:
        top = self._top(task)
        if task == "segmentation" and self.masks:
            pairing = Pairing(top, self.masks)
            files = self._files([top, self.masks])
            images = [path for path in files if not pairing.is_mask(path)]
            marks = [path for path in files if pairing.is_mask(path)]
            masks = pairing.match(images, marks, self.classes) if images else {}
            folders = {path: pairing.folders(path, top) for path in images}
        else:
            images, masks = self._files([top]), {}
            _refuse_masks_among(images)
            folders = {path: path.relative_to(top).parts[:-1] for path in images}
        if not images:
            raise InputError(f"{top} holds no image")
        rows = self._table(task, top, folders).rows.values()
        records = [
            Record(str(path), path, row, self._labelled(masks.get(path, []), row))
            for path, row in zip(images, rows, strict=True)
        ]
        return items_of(self, records, task, top)

    def passed_over(self, items: Sequence[Item]) -> list[Path]:
        used = {str(self.metadata), *(file for item in items for file in item.files)}
        folders = (self.images, self.masks) if self.images else (self.root,)
        found = {
            path
            for folder in folders
            if folder
            for path in files_below(folder)
            if str(path) not in used and not self._excluding(path, folder)
        }
        return sorted(found)

    def _top(self, task: Task) -> Path:
        if task == "classification" and (folder := self.root or self.images):
            return folder
        if task == "segmentation" and self.images and self.masks:
            return self.images
        keys = "data.root" if task == "classification" else "data.images and data.masks"
        raise InputError(f"{task} from folders needs {keys}")

    def _files(self, folders: Sequence[Path]) -> list[Path]:
        """The images and masks that `exclude` leaves."""
        found = {path: self._excluding(path, top) for top in folders for path in images_below(top)}
        used = {pattern for patterns in found.values() for pattern in patterns}
        if idle := [pattern for pattern in self.exclude or () if pattern not in used]:
            raise InputError(f"data.exclude: '{idle[0]}' fits no image in {folders[0]}")
        return without_superpixels(path for path, patterns in found.items() if not patterns)

    def _excluding(self, path: Path, top: Path) -> list[str]:
        """The patterns that fit a file or one of its folders, by name or by path below `top`."""
        if not self.exclude:
            return []
        parts = [file_key(part) for part in path.relative_to(top).parts]
        names = {*parts, *("/".join(parts[:depth]) for depth in range(2, len(parts) + 1))}
        globs = {one: file_key(one).replace("\\", "/").rstrip("/") for one in self.exclude}
        return [
            pattern
            for pattern, glob in globs.items()
            if glob in names or any(fnmatchcase(name, glob) for name in names)
        ]

    def _table(self, task: Task, top: Path, folders: Mapping[Path, Folder]) -> Table:
        """What the folders, the file names and `metadata` say of each image, in that order."""
        levels = tuple(map(fold, self.levels or ())) or self._usual_levels(task, folders)
        if levels and (problems := list(_misplaced(top, folders, levels))):
            raise InputError(*problems)
        rows = {
            number: dict(zip(levels, parts, strict=False)) | self._from_name(path)
            for number, (path, parts) in enumerate(folders.items())
        }
        for row, path in zip(rows.values(), folders, strict=True) if self.ranges else ():
            row["group"] = self._from_number(path, row)
        table = Table(self.metadata or top, {name: name for name in rows[0]}, rows)
        table = with_roles(self.with_metadata(table, dict(enumerate(folders)), top), self.columns)
        refuse_overlooked(table, self.columns)
        if task == "classification":
            self._check_labels(table)
        if not (self.levels or "group" in table.columns or "group" in self.columns):
            _refuse_unexplained(top, {parts[len(levels) :] for parts in folders.values()})
        return table

    def _usual_levels(self, task: Task, folders: Mapping[Path, Folder]) -> tuple[str, ...]:
        """The part, if all images are in such folders, and then the class."""
        levels = []
        if all(parts and part_named(parts[0]) for parts in folders.values()):
            levels.append("split")
        deeper = any(len(parts) > len(levels) for parts in folders.values())
        if task == "classification" and (deeper or not (self.metadata or self.pattern)):
            levels.append("label")
        return tuple(levels)

    def _from_name(self, path: Path) -> Row:
        if not self.pattern:
            return {}
        if not (found := re.search(self.pattern, path.stem, re.IGNORECASE)):
            raise InputError(f"{path}: data.pattern finds nothing in '{path.stem}'")
        if named := found.groupdict(""):
            return {fold(name): text for name, text in named.items()}
        return {"group": "-".join(found.groups("")) or found[0]}

    def _from_number(self, path: Path, row: Row) -> str:
        if "group" in row:
            raise InputError("data.ranges: data.levels or data.pattern give the groups already")
        if not (group := range_of(path.stem, self.ranges or ())):
            raise InputError(f"{path}: none of data.ranges holds the last number in its name")
        return f"files {group}"

    def _check_labels(self, table: Table) -> None:
        if "label" not in table.columns:
            raise InputError("data.levels must include label, or data.columns.label name a column")
        held_out = ("validation", "test")  # A train may well be a class.
        parts = sorted(name for name in table.values("label") if part_named(name) in held_out)
        if parts and not (self.classes or "split" in table.columns):
            raise InputError(
                f"{table.path}: '{parts[0]}' would be a class, but looks like a part of a split; "
                "leave it out with data.exclude, or list all classes in data.classes"
            )

    def _labelled(self, masks: list[tuple[str, Path]], row: Row) -> list[tuple[str, Path]]:
        """A column `label` names the class of a mask, unless the classes have values."""
        if any(code is not None for code in self.classes.values()):
            return masks
        return [(name or row.get("label", ""), path) for name, path in masks]


def without_superpixels(paths: Iterable[Path]) -> list[Path]:
    """ISIC puts such a file beside each photograph. It is neither an image nor a mask."""
    return [path for path in paths if not path.name.lower().endswith("_superpixels.png")]


def masks_beside(paths: Sequence[Path]) -> list[Path]:
    """The files that are named as the mask of another in their folder."""
    stems = {(path.parent, path.stem) for path in paths}
    return [
        path
        for path in paths
        if MASK_ENDING.search(path.stem) and (path.parent, MASK_ENDING.sub("", path.stem)) in stems
    ]


def _refuse_masks_among(images: Sequence[Path]) -> None:
    if masks := masks_beside(images):
        ending = masks[0].stem.removeprefix(MASK_ENDING.sub("", masks[0].stem))
        raise InputError(
            f"{masks[0]}: looks like a mask, and would be classified as an image; leave such "
            f"files out with data.exclude: ['*{ending.rstrip('_-0123456789')}*']"
        )


def _misplaced(top: Path, folders: Mapping[Path, Folder], levels: Sequence[str]) -> Iterator[str]:
    layout = "/".join(f"<{level}>" for level in levels)
    for path, parts in folders.items():
        if len(parts) != len(levels):
            yield f"{path}: expected {top}/{layout}/<image>; see data.levels and data.exclude"


def _refuse_unexplained(top: Path, subfolders: set[Folder]) -> None:
    if len(subfolders) > 1:
        raise InputError(
            f"{top}: its images lie in folders such as '{'/'.join(max(subfolders))}', which may be "
            "patients or videos; say what they are in data.levels, as in [group], or set "
            "data.columns.group to null if there are no groups"
        )
