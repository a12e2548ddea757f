"""Groups that are given as ranges of numbered files, such as the videos of CVC-ClinicDB."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator

from fedcss.scenario.options import Names


def number_in(stem: str) -> int | None:
    """The last number in a file's stem."""
    numbers = re.findall("[0-9]+", stem)
    return int(numbers[-1]) if numbers else None


def range_of(stem: str, ranges: Sequence[str]) -> str | None:
    """The range that holds the number of a file."""
    number = number_in(stem)
    return next((one for one in ranges if number is not None and number in _numbers(one)), None)


def checked(ranges: tuple[str, ...]) -> tuple[str, ...]:
    """Return the ranges, or raise a ValueError if one is malformed or two overlap."""
    for one, other in pairwise(sorted(ranges, key=lambda one: _numbers(one).start)):
        if _numbers(other).start in _numbers(one):
            raise ValueError(f"{one} and {other} overlap")
    return ranges


def _numbers(text: str) -> range:
    found = re.fullmatch("([0-9]+)(?: ?- ?([0-9]+))?", text)
    if not (found and (numbers := range(int(found[1]), int(found[2] or found[1]) + 1))):
        raise ValueError(f"expected a first and a last number, as in 1-25, not '{text}'")
    return numbers


Ranges = Annotated[Names, AfterValidator(checked)]
