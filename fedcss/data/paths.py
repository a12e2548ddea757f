"""Finding the file that a table's cell refers to, and telling masks from images by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from fedcss.core.labels import fold
from fedcss.data.images import SUFFIXES, images_below

IMAGE_FOLDER = re.compile(r"images?|imgs?|frames?|originals?|inputs?|photos?|pictures?", re.I)
MASK_FOLDER = re.compile(
    r"masks?|labels?|annotations?|ground.?truths?|gts?|segs?|segmentations?", re.I
)
MASK_ENDING = re.compile(r"[_-](mask([_-]\d+)?|segmentation|seg|gt|label)$", re.I)
"""What may follow an image's stem in the name of its mask."""


def file_key(name: str) -> str:
    """A file name without what file systems vary: letter case, and how accents are coded."""
    return unicodedata.normalize("NFC", name.casefold())


def in_mask_folder(path: Path, top: Path) -> bool:
    return any(map(MASK_FOLDER.fullmatch, path.relative_to(top).parts[:-1]))


class Finder:
    """Finds the file that a table's cell refers to.

    It allows for backslashes, letter case, a bare id, and a full path from another machine.
    """

    def __init__(self, root: Path, among: Sequence[Path] | None = None) -> None:
        """It looks `among` some files, or else at all the images below `root`."""
        self.root = root
        self.among = among

    def find(self, text: str, *, mask: bool = False) -> Path:
        """Raises a ValueError unless exactly one file fits.

        Where an image and its mask have the same name, their folders tell them apart.
        """
        fits = self.fits(text)
        if len(fits) > 1:
            fits = [path for path in fits if in_mask_folder(path, self.root) == mask] or fits
        if not fits:
            raise ValueError(f"there is no file '{text}' in {self.root}")
        if len(fits) > 1:
            raise ValueError(f"'{text}' could be {fits[0]} or {fits[1]}; write its folder too")
        return fits[0]

    def fits(self, text: str) -> list[Path]:
        """The files that fit best. A bare 7 or 7.0 fits 007.png, unless there is a 7.png."""
        path = self.root / text.replace("\\", "/")
        plausible = len(text) < 1000 and max(map(len, path.parts), default=0) < 200
        if self.among is None and plausible and path.is_file():
            return [path]
        written = PureWindowsPath(file_key(text))
        bare = written.suffix not in SUFFIXES
        stem = written.name if bare else written.stem
        wanted = tuple(map(fold, written.parts))
        ranks = {}
        for candidate, folders in self._by_stem.get(fold(stem), ()):
            parts = (*folders, fold(candidate.stem if bare else candidate.name))
            shared = len(parts if written.anchor else wanted)
            if parts[-shared:] == wanted[-shared:]:
                ranks[candidate] = shared, file_key(candidate.stem) == stem
        best = max(ranks.values(), default=None)
        return [candidate for candidate, rank in ranks.items() if rank == best]

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[Path, tuple[str, ...]]]]:
        """Each file, with the folded names of its folders."""
        found = defaultdict(list)
        for path in images_below(self.root) if self.among is None else self.among:
            below = path.relative_to(self.root) if path.is_relative_to(self.root) else path
            found[fold(path.stem)].append((path, tuple(map(fold, below.parts[:-1]))))
        return found
