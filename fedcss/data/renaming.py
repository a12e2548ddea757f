"""`data.rename`: other names for classes, by which data sets come to share one label space."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from pydantic import ValidationError

from fedcss.core.errors import InputError
from fedcss.core.labels import fold
from fedcss.data.masks import VOID
from fedcss.data.source import Item
from fedcss.scenario.options import problems_of, unknown
from fedcss.scenario.settings import Data

Renaming = Mapping[str, str]
"""New names by old ones, in which `*` stands for any text. The first that fits counts."""


def new_name(rename: Renaming, name: str) -> str:
    """Rename one class."""
    return next((new for old, new in rename.items() if _fits(old, name)), name)


def renamed(rename: Renaming, item: Item) -> Item:
    """Rename the classes of one item, which remembers those that its format listed."""
    classes = tuple(dict.fromkeys(new_name(rename, name) for name in item.classes))
    if classes == item.classes:
        return item
    return replace(item, classes=classes, listed_classes=item.classes)


def checked(rename: Renaming) -> Renaming:
    """Validate what `--rename` gives as `data.rename` is validated, or raise an InputError."""
    try:
        return Data.model_validate({"format": "", "rename": rename}).rename
    except ValidationError as error:
        raise InputError(*(f"--rename: {cause}" for _, cause in problems_of(error))) from None


def misfits(rename: Renaming, classes: Collection[str]) -> Iterator[str]:
    """Say which of the old names fit none of the classes."""
    for old in rename:
        if not any(_fits(old, name) for name in classes):
            yield unknown("class", old, classes)


@lru_cache(maxsize=2**16)
def _fits(old: str, name: str) -> bool:
    pattern = ".*".join(map(re.escape, fold(old).split("*")))
    return name != VOID and bool(re.fullmatch(pattern, fold(name)))
