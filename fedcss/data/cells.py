"""The one rule for a cell or a folder name that names a patient, class, site or split.

Spellings that surely mean the same are joined (see `fold`). A mark for a missing value is never
a name. Spellings that may or may not mean the same, and ids that a spreadsheet has damaged, are
errors.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from fedcss.core.errors import InputError
from fedcss.core.labels import fold, tidy
from fedcss.data.source import Part

PART_NAMES: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_MISSING = re.compile(
    r"[-\u2010-\u2015\u2212?._/ ]*|[<(\[]?(n[./]?a\.?|nan|nat|null|none|nil|blank|empty)[>)\]]?"
    r"|#n/?[av]|#[\w/]+[!?]|##+|\\n|-?inf(inity)?|undefined|missing|tbd"
    r"|not[ _](available|applicable|recorded|given|specified)|no[ _](data|value)"
)
_NOBODY = re.compile(r"unk|unknown|not known|unspecified|anon|anonymous|anonymi[sz]ed|-1|-9{2,}")
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SHORT_DATE = re.compile(rf"\d\d?(-|\. ){_MONTH}(-\d\d)?|{_MONTH}-\d\d")
_FULL_DATE = re.compile(r"\d{4}-\d\d-\d\d 00:00:00|\d\d?([/.])\d\d?\1(19|20)\d\d")
_EXPONENT = re.compile(r"\d(?:[.,](\d+))?([eE])\+(\d+)")
_DECORATION = re.compile(r"[\u0300-\u036f]|</?[a-z]+>|&nbsp;|\*\*|^=(?=\")")
"""Accents, and what is left around a text that was pasted from a page or exported for Excel."""


class Cell(NamedTuple):
    """The text of a table's cell or of a folder's name, with the place where it was found."""

    where: str
    """How a message refers to it."""
    text: str


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or holds what people, R, pandas or Excel write for no value."""
    return bool(_MISSING.fullmatch(fold(text)))


def names_nobody(text: str) -> bool:
    """Like `is_missing`, for a patient or a site. Unlike a class, they cannot be "unknown"."""
    return is_missing(text) or bool(_NOBODY.fullmatch(fold(text)))


def part_named(text: str) -> Part | None:
    """The part of a split that a name such as `val` or `Training set` stands for."""
    return PART_NAMES.get(re.sub(r"[ _-]?(set|data)$", "", fold(text)))


def lacks(what: str, text: str) -> str:
    """Say that a row has no value, and quote its mark for that if it has one."""
    return f"has no {what}" + (f" ('{text}' marks a missing value)" if text else "")


def commonest_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each folded name, the way in which it is most often written."""
    counts = Counter(names)
    ranked = sorted(counts, key=lambda name: (-counts[name], not name.isascii(), name))
    return {fold(name): name for name in reversed(ranked)}


def one_spelling(what: str, cells: Sequence[Cell]) -> dict[str, str]:
    """For each text in a column of groups or sites, the name that it stands for."""
    check_spellings(what, cells)
    spellings = commonest_spellings(tidy(cell.text) for cell in cells)
    return {cell.text: spellings[fold(cell.text)] for cell in cells}


def check_spellings(what: str, cells: Sequence[Cell], declared: Collection[str] = ()) -> None:
    """Refuse damaged and ambiguous names. The scenario's `declared` names are taken as meant."""
    meant = set(map(fold, declared))
    firsts: dict[str, Cell] = {}
    for cell in cells:
        firsts.setdefault(cell.text, cell)
    distinct = list(firsts.values())
    doubtful = [cell for cell in distinct if fold(cell.text) not in meant]
    if problems := [*_damaged(what, doubtful)] or [*_ambiguous(what, distinct, meant)]:
        raise InputError(*problems)


def _damaged(what: str, cells: Sequence[Cell]) -> Iterator[str]:
    only_dates = all(_FULL_DATE.fullmatch(cell.text) for cell in cells)
    fix = "take the column from its source again, formatted as text"
    for where, text in cells:
        if _is_rounded(text):
            yield f"{where}: the {what} '{text}' is a number that has lost digits; {fix}"
        elif _SHORT_DATE.fullmatch(text) or (_FULL_DATE.fullmatch(text) and not only_dates):
            yield f"{where}: the {what} '{text}' looks like an id that became a date; {fix}"


def _is_rounded(text: str) -> bool:
    """Excel's 1.23E+11 is rounded. R's 1e+05 is exact, up to the 15 digits that a float holds."""
    if not (found := _EXPONENT.fullmatch(text)):
        return False
    decimals, letter, exponent = len(found[1] or ""), found[2], int(found[3])
    return decimals < exponent and exponent >= (5 if letter == "E" else 15)


def _ambiguous(what: str, cells: Sequence[Cell], meant: Collection[str]) -> Iterator[str]:
    outlines = [_outline(cell.text) for cell in cells]
    if sum(fold(cell.text).isdecimal() for cell in cells) > 0.75 * len(cells):
        # Among plain numbers, "no. 7" and P7 may be 7.
        outlines = [o[1:] if len(o) == 2 and o[0].isalpha() else o for o in outlines]
    firsts: dict[tuple[str, ...], Cell] = {}
    for cell, outline in zip(cells, outlines, strict=True):
        first = firsts.setdefault(outline, cell)
        one, other = fold(first.text), fold(cell.text)
        if one == other:
            doubtful = _leading_zeros(first.text) != _leading_zeros(cell.text)
        else:
            doubtful = one not in meant or other not in meant
        if doubtful:
            yield (
                f"{cell.where}: the {what} '{cell.text}' may or may not be '{first.text}' "
                f"({first.where}); spell them alike, or end one with a letter if they differ"
            )


def _leading_zeros(text: str) -> int:
    name = tidy(text)
    return len(name) - 1 - len(name[:-1].lstrip("0"))


def _outline(text: str) -> tuple[str, ...]:
    """A name without accents, separators and leading zeros: alike for P-007 and p7.

    Signs stay, since HER2+ is not HER2-, and so do the gaps in 1-11 and 11-1.
    """
    name = _DECORATION.sub("", unicodedata.normalize("NFD", fold(text))).strip("'\".,; ")
    if re.fullmatch(r"\d{1,3}([,.' ]\d{3})+", name):
        name = re.sub(r"\D", "", name)
    runs = re.findall(r"\d+|\D+", re.sub(r"(?<=\w)[-\u2010-\u2015_./ ]+(?=\w)", " ", name))
    return tuple(filter(None, (fold(run.replace(" ", "")) for run in runs)))
