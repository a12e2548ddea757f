"""The cells of a table. A number stays a number, however it is written for a reader."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

ABSENT = "–"
"""What a reader sees in place of a value that a run does not have."""
MOST_LISTED = 12


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float
    over: str = ""
    """What was drawn by chance, such as "3 splits" or "patients"."""


@dataclass(frozen=True)
class Number:
    """A number with its own spelling, and perhaps with an interval."""

    value: float
    text: str
    interval: Interval | None = None
    best: bool = False
    """Whether it is set in bold."""


Cell = str | int | float | Number | None
"""None stands for a value that is absent."""


def measured(value: float, interval: Interval | None, digits: int = 1, unit: str = "") -> Number:
    """Write `41.2 ± 3.0`, or `41.2 (37.0–43.1)` if the interval is not the same on both sides."""
    text = f"{value:z.{digits}f}{unit}"
    if interval and math.isclose(interval.high - value, value - interval.low, abs_tol=1e-9):
        text += f" ± {max(interval.high - value, 10**-digits):.{digits}f}"
    elif interval:
        between = " to " if interval.low < 0 else "–"
        text += f" ({interval.low:z.{digits}f}{between}{interval.high:z.{digits}f})"
    return Number(value, text, interval)


def in_units(count: int) -> Number:
    """Write a number of bytes in the unit that suits it."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return Number(count, f"{count / size:.1f} {unit}")
    return Number(count, f"{count} B")


def with_best(
    column: Sequence[Number | None], competing: Sequence[bool], *, lowest: bool
) -> list[Number | None]:
    """Mark the best of the competing cells, and any that equal it as far as they are written."""
    sign = -1 if lowest else 1
    merits = {
        at: round(sign * cell.value, 1) for at, cell in enumerate(column) if cell and competing[at]
    }
    if len(set(merits.values())) < 2:
        return list(column)
    best = max(merits.values())
    return [
        replace(cell, best=True) if cell and merits.get(at) == best else cell
        for at, cell in enumerate(column)
    ]


def plain_columns(name: str, cells: Sequence[Cell]) -> Iterator[list[object]]:
    """Yield a column for a CSV file, under its heading, and then the columns of its intervals."""
    yield [name, *(cell.value if isinstance(cell, Number) else cell for cell in cells)]
    intervals = [cell.interval if isinstance(cell, Number) else None for cell in cells]
    for at, part in enumerate(("95% low", "95% high", "interval over") if any(intervals) else ()):
        yield [f"{name}, {part}", *(one[at] if one else None for one in intervals)]


def listing(names: Sequence[str], separator: str = ", ") -> str:
    """Join names, and count those that are too many to read."""
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return separator.join(names[:MOST_LISTED]) + more
