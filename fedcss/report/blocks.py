"""What a page is made of. A user's text is only ever data here, never markup."""

from collections.abc import Sequence
from dataclasses import dataclass, field

Cell = str | int | float | None

TITLES = {
    "miou": "mIoU",
    "iou": "IoU",
    "mean_class_recall": "mean class recall",
    "miou_foreground": "mIoU without background",
    "calibration_error": "calibration error",
    "raw_calibration_error": "uncalibrated error",
}


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files."""
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    text: int = 1
    """The columns at the left that hold text."""
    shaded: bool = False
    """Its numbers are percentages, and darken their cells."""
    digits: int = 1
    notes: Sequence[str] = ()
    """What a reader must know to read it rightly. They go wherever the table goes."""

    def spell(self, cell: Cell) -> str:
        if isinstance(cell, float):
            return f"{cell:.{self.digits}f}"
        return f"{cell:,}" if isinstance(cell, int) else cell or ""


@dataclass(frozen=True)
class Line:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    margins: Sequence[float] | None = None
    leading: bool = False
    """Drawn thick and dark."""


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    axes: tuple[str, str]
    lines: Sequence[Line]
    log: str = ""
    """The axes, of x and y, that are logarithmic."""
    notes: Sequence[str] = ()
    """Drawn under the plot, so that they stay with its files."""
    highest: float | None = None
    """Of a score. Bars that pass it, or 0, are cut off there."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Table | Plot | str]


@dataclass(frozen=True)
class Page:
    title: str
    lead: str
    sections: Sequence[Section]
    headlines: dict[str, str] = field(default_factory=dict)


def in_units(count: int) -> str:
    """Of bytes."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
