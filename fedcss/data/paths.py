"""Finding the file that a table's cell refers to."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path, PureWindowsPath

from fedcss.core.labels import fold
from fedcss.data.images import SUFFIXES, images_below


class Finder:
    """Allows for backslashes, letter case, a bare id, and a full path from another machine."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, text: str) -> Path:
        """Raises a ValueError unless exactly one file fits."""
        path = self.root / text.replace("\\", "/")
        if len(text) < 1000 and max(map(len, path.parts)) < 200 and path.is_file():
            return path
        written = PureWindowsPath(fold(text))
        bare = written.suffix not in SUFFIXES
        fits = {}
        for candidate in self._by_stem.get(written.name if bare else written.stem, ()):
            relative = PureWindowsPath(fold(str(candidate.relative_to(self.root))))
            parts = (relative.with_suffix("") if bare else relative).parts
            shared = len(parts if written.anchor else written.parts)
            if parts[-shared:] == written.parts[-shared:]:
                fits[candidate] = shared
        best = [candidate for candidate, shared in fits.items() if shared == max(fits.values())]
        if not best:
            raise ValueError(f"there is no file '{text}' in {self.root}")
        if len(best) > 1:
            raise ValueError(f"'{text}' could be {best[0]} or {best[1]}")
        return best[0]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in images_below(self.root):
            found[fold(path.stem)].append(path)
        return found
