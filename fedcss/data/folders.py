"""A user's own data, laid out in folders."""

from collections.abc import Sequence
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold
from fedcss.data.images import files_below, images_below
from fedcss.data.own import OwnData
from fedcss.data.records import PART_NAMES, Record, items_of
from fedcss.data.source import Item
from fedcss.scenario.options import LocalPath, Names

MASK_ENDINGS = ("mask", "segmentation", "seg", "gt", "label")


class Folders(OwnData):
    """A folder for each class under `root`, or `images` and `masks` matched by file stem."""

    root: LocalPath | None = None
    images: LocalPath | None = None
    masks: LocalPath | None = None
    levels: Names | None = None
    """What each level of folders above an image stands for, such as [site, split, label]."""

    def catalogue(self, task: Task) -> list[Item]:
        top = self._top(task)
        paths = images_below(top)
        if task == "segmentation" and self.masks and self.masks.is_relative_to(top):
            paths = [path for path in paths if not path.is_relative_to(self.masks)]
        if not paths:
            raise InputError(f"{top} holds no image")
        levels = self._levels(task, [path.relative_to(top).parts[:-1] for path in paths])
        records, problems = [], []
        for path in paths:
            folders = path.relative_to(top).parts[:-1]
            if levels and len(folders) != len(levels):
                layout = "/".join(f"<{level}>" for level in levels)
                problems.append(f"{path}: expected {top}/{layout}/<image>; see data.levels")
            records.append(Record(str(path), path, dict(zip(levels, folders, strict=False))))
        if task == "segmentation":
            problems += self._match_masks(records, top)
        if problems:
            raise InputError(*problems)
        return items_of(self, records, task)

    def passed_over(self, items: Sequence[Item]) -> list[Path]:
        used = {file for item in items for file in item.files}
        folders = (self.images, self.masks) if self.images else (self.root,)
        found = {path for folder in folders if folder for path in files_below(folder)}
        return sorted(path for path in found if str(path) not in used)

    def _top(self, task: Task) -> Path:
        if task == "classification" and (folder := self.root or self.images):
            return folder
        if task == "segmentation" and self.images and self.masks:
            return self.images
        keys = "data.root" if task == "classification" else "data.images and data.masks"
        raise InputError(f"{task} from folders needs {keys}")

    def _levels(self, task: Task, folders: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
        levels = tuple(map(fold, self.levels or ()))
        if levels and task == "classification" and "label" not in levels:
            raise InputError("data.levels must include label")
        split = all(parts and fold(parts[0]) in PART_NAMES for parts in folders)
        return levels or ("split",) * split + ("label",) * (task == "classification")

    def _match_masks(self, records: Sequence[Record], top: Path) -> list[str]:
        """A mask is `<stem>`, `<stem>_<class>` or `<class>/<stem>`, in its image's subfolders."""
        assert self.masks
        by_key: dict[tuple[str, ...], Record] = {}
        problems = []
        for record in records:
            if (twin := by_key.setdefault(_key(record.image, top), record)) is not record:
                problems.append(f"{twin.image} and {record.image} share a stem; remove one")
        for path in images_below(self.masks):
            readings = self._readings(_key(path, self.masks))
            if found := next((reading for reading in readings if reading[0] in by_key), None):
                by_key[found[0]].masks.append((found[1], path))
            else:
                problems.append(f"{path}: matches no image in {top}, with or without a class")
        return problems + [
            f"{record.image}: has no mask in {self.masks}; give it an empty one"
            for record in by_key.values()
            if not record.masks
        ]

    def _readings(self, key: tuple[str, ...]) -> list[tuple[tuple[str, ...], str]]:
        """The images that a mask's path could refer to, each with the class that it would mark."""
        *folders, whole = key
        stems = [whole, *(s for ending in MASK_ENDINGS for s in _without(whole, ending))]
        readings = [((*folders, stem), "") for stem in stems]
        for name in sorted(self.classes, key=len, reverse=True):
            others = [folder for folder in folders if folder != fold(name)]
            for stem in stems:
                shorter = _without(stem, fold(name)) + [stem] * (others != folders)
                readings += [((*others, one), name) for one in shorter]
        return readings


def _key(path: Path, top: Path) -> tuple[str, ...]:
    return tuple(map(fold, path.relative_to(top).with_suffix("").parts))


def _without(stem: str, ending: str) -> list[str]:
    return [stem[: -len(ending) - 1]] if stem.endswith((f"_{ending}", f"-{ending}")) else []
