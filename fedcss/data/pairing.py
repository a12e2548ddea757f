"""Matching mask files with their images, by their names."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.data.paths import IMAGE_FOLDER, MASK_ENDING, MASK_FOLDER, file_key, in_mask_folder

Key = tuple[str, ...]
"""A file's folders and its stem."""

IMAGE_ENDING = re.compile(r"[_-](0000|image|img)$")
"""What an image's stem may have that its mask's lacks, such as nnU-Net's channel number."""


@dataclass(frozen=True)
class Pairing:
    """The folders of the images and of their masks, which may be one and the same."""

    images: Path
    masks: Path

    def folders(self, path: Path, top: Path) -> tuple[str, ...]:
        """Within one tree, folders such as `images` and `masks` only tell the two apart."""
        parts = path.relative_to(top).parts[:-1]
        if self.images != self.masks:
            return parts
        return tuple(
            p for p in parts if not (IMAGE_FOLDER.fullmatch(p) or MASK_FOLDER.fullmatch(p))
        )

    def is_mask(self, path: Path) -> bool:
        if self.images == self.masks:
            return in_mask_folder(path, self.masks) or bool(MASK_ENDING.search(path.stem))
        if self.images.is_relative_to(self.masks):
            return not path.is_relative_to(self.images)
        return path.is_relative_to(self.masks)

    def key(self, path: Path, top: Path) -> Key:
        return tuple(map(file_key, (*self.folders(path, top), path.stem)))

    def by_key(self, images: Sequence[Path]) -> dict[Key, Path]:
        """Each image, under every name that its mask may have."""
        found: dict[Key, Path] = {}
        for path in images:
            if (twin := found.setdefault(self.key(path, self.images), path)) != path:
                raise InputError(f"{twin} and {path} share a stem; remove one")
        return {(*k[:-1], IMAGE_ENDING.sub("", k[-1])): path for k, path in found.items()} | found

    def match(
        self, images: Sequence[Path], masks: Sequence[Path], classes: Collection[str]
    ) -> dict[Path, list[tuple[str, Path]]]:
        """Each image's masks, with the class that a mask's path names, if any.

        A mask is `<stem>`, `<stem>_<class>` or `<class>/<stem>`, in its image's subfolders.
        """
        by_key = self.by_key(images)
        matched: dict[Path, list[tuple[str, Path]]] = {path: [] for path in images}
        problems = []
        for path in masks:
            readings = _readings(self.key(path, self.masks), classes)
            if found := next((reading for reading in readings if reading[0] in by_key), None):
                matched[by_key[found[0]]].append((found[1], path))
            else:
                problems.append(
                    f"{path}: matches no image in {self.images}, with or without a class of "
                    "data.classes; rename it, or leave it out with data.exclude"
                )
        problems += [
            f"{path}: has no mask in {self.masks}; leave it out with data.exclude or, only if it "
            "shows no lesion, give it an empty mask"
            for path, found in matched.items()
            if not found
        ]
        if problems:
            raise InputError(*problems)
        return matched


def _readings(key: Key, classes: Collection[str]) -> Iterator[tuple[Key, str]]:
    """The images that a mask's path could refer to, each with the class that it would mark."""
    *folders, whole = key
    stems = [whole, MASK_ENDING.sub("", whole)]
    for stem in stems:
        yield (*folders, stem), ""
    for name in sorted(classes, key=len, reverse=True):
        ending = file_key(name)
        others = [folder for folder in folders if folder != ending]
        for stem in stems:
            if stem.endswith((f"_{ending}", f"-{ending}")):
                yield (*others, stem[: -len(ending) - 1]), name
            if others != folders:
                yield (*others, stem), name
