"""The label space: classes are known by name, and numbered in order of arrival."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import Literal
from urllib.parse import quote, unquote

Task = Literal["segmentation", "classification"]

BACKGROUND = "background"
"""Class 0 of every segmentation model."""

IGNORE = 255
"""The label of a pixel that no classification loss looks at."""

SERVER = "server"
ALL, OLD, NEW = "all", "old", "new"
"""What the result tables call the server, every site or class together, and groups of classes."""

_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]|\x1b\\[[0-9;]*m")
_WITH_POINT = re.compile(r"(-?[0-9]+)[.,](?:0{1,2}|0{4,})")
"""Three zeros are left alone, since 7.000 may be seven thousand."""
_WITH_EXPONENT = re.compile(r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{1,2}")
_TRUTH_VALUES = {"true": "1", "false": "0"}


def tidy(name: str) -> str:
    """A name as it is shown: with plain, single spaces, and 7.0 or 7e+00 written as 7."""
    name = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split())
    if found := _WITH_POINT.fullmatch(name):
        return found[1]
    if _WITH_EXPONENT.fullmatch(name):
        number = Decimal(name.replace(",", "."))
        return str(int(number)) if number == int(number) else name
    return name


@lru_cache(maxsize=2**16)
def fold(name: str) -> str:
    """The form in which names are compared: those of classes, sites, groups and columns.

    Letter case, spacing and Unicode forms make no difference. Nor does the way in which a whole
    number is written, so 7, 7.0 and 007 are alike, as are TRUE and 1.
    """
    name = tidy(unicodedata.normalize("NFKC", name).casefold())
    if name.isascii() and name.isdecimal():
        return name.lstrip("0") or "0"
    return _TRUTH_VALUES.get(name, name)


def class_key(name: str) -> str:
    """Spell a class name so that it can stand inside the name of an array or a parameter."""
    return "class:" + quote(name, safe="").replace(".", "%2E")


def class_name(key: str) -> str:
    """Return the name that `class_key` has spelt."""
    return unquote(key.removeprefix("class:"))
