"""The label space: classes are known by name, and numbered in order of arrival."""

import unicodedata
from typing import Literal
from urllib.parse import quote

Task = Literal["segmentation", "classification"]

BACKGROUND = "background"
"""Class 0 of every segmentation model."""

IGNORE = 255
"""The label of a pixel that no classification loss looks at."""

SERVER = "server"
ALL, OLD, NEW = "all", "old", "new"
"""What the result tables call the server, every site or class together, and groups of classes."""


def fold(name: str) -> str:
    """A name without what people and file systems vary: letter case, and how accents are coded."""
    return unicodedata.normalize("NFC", name.casefold())


def class_key(name: str) -> str:
    """Spell a class name so that it can stand inside the name of an array or a parameter."""
    return "class:" + quote(name, safe="").replace(".", "%2E")
