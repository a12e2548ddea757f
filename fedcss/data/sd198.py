"""SD-198: clinical photographs of 198 skin diseases."""

from collections import Counter
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold
from fedcss.data.cells import is_missing
from fedcss.data.source import Item, Source
from fedcss.data.tables import read_text
from fedcss.scenario.options import LocalPath


class SD198(Source):
    """SD-198, or some of its classes, ranked by their number of images."""

    tasks = ("classification",)
    root: LocalPath
    """The folder that holds the data set, as it was downloaded and unpacked."""
    duplicates: Literal["error", "drop", "keep"] = "keep"
    """Whether copies of one picture that disagree stop the run, are dropped or are kept.

    By default the set is used as it was published.
    """
    first_rank: PositiveInt = 1
    """The rank of the first class to use. The class with the most images has rank 1."""
    last_rank: PositiveInt | None = None
    """The rank of the last class to use, by number of images. Ranks 1 to 40 are Skin40.

    Classes of one size keep the order of classes.txt.
    """

    def catalogue(self, task: Task) -> list[Item]:
        names, files, labels = (
            _numbered(self.root / f"{stem}.txt")
            for stem in ("classes", "images", "image_class_labels")
        )
        labels = {number: fold(label) for number, label in labels.items()}
        sizes = Counter(labels.values())
        ranked = sorted(names, key=lambda label: -sizes[label])
        wanted = set(ranked[self.first_rank - 1 : self.last_rank])
        items = []
        for number, file in files.items():
            if labels.get(number) not in names:
                raise InputError(f"{self.root}/image_class_labels.txt: image {number} has no class")
            if labels[number] in wanted:
                path = (str(self.root / "images" / file),)
                items.append(Item(file, file, (names[labels[number]],), path, {"id": file}))
        return items


def _numbered(path: Path) -> dict[str, str]:
    """Lines of a number and a text, which may hold spaces."""
    entries: dict[str, str] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        match line.split(maxsplit=1):
            case [key, text] if key.isdecimal() and not is_missing(text):
                if entries.setdefault(fold(key), text.strip()) != text.strip():
                    raise InputError(f"{path}: line {number}: {key} is listed twice")
            case [_, *_]:
                raise InputError(f"{path}: line {number}: expected a number and a name")
    return entries
