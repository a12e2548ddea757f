"""What a page is made of. A user's text is only ever data here, never markup."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from fedcss.report.cells import ABSENT, Cell, Interval, Number, listing


@dataclass(frozen=True)
class Table:
    """A table that can be shown on a page or in the terminal, and saved as CSV or LaTeX."""

    name: str
    """The stem of its files."""
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    text: int = 1
    """How many columns at the left hold text."""
    shaded: bool = False
    """Whether its plain numbers are percentages that darken their cells."""
    digits: int = 1
    notes: Sequence[str] = ()
    """What a reader must know to read it rightly. They go wherever the table goes."""
    groups: Sequence[str] = ()
    """For each column a second heading above it, which neighbours share, or an empty text."""

    def spell(self, cell: Cell) -> str:
        """Write a cell as a reader sees it."""
        if isinstance(cell, Number):
            return cell.text
        if isinstance(cell, float):
            return f"{cell:z.{self.digits}f}"
        if isinstance(cell, int):
            return f"{cell:,}"
        return ABSENT if cell is None else cell

    @property
    def caption(self) -> str:
        """Its notes as one paragraph, which first says what any intervals are taken over."""
        return " ".join(filter(None, [self._about_intervals(), *self.notes]))

    def _about_intervals(self) -> str:
        groups = self.groups or self.header
        cells = [
            ((self.spell(row[0]), groups[at], self.header[at]), cell.text, cell.interval.over)
            for row in self.rows
            for at, cell in enumerate(row)
            if isinstance(cell, Number) and cell.interval
        ]
        if not cells:
            return ""
        for parts in ((1,), (0,), (2,), (1, 2), (0, 1), (0, 2), (0, 1, 2)):  # The fewest words.
            found = {(", ".join(place[at] for at in parts), over) for place, _, over in cells}
            if len(found) == len(dict(found)):
                break
        names = defaultdict(list)
        for name, over in sorted(found):
            names[over].append(name)
        usual, *rare = sorted(names, key=lambda over: -len(names[over]))
        others = "".join(f"; for {listing(names[over], ' / ')}, over {over}" for over in rare)
        signs = {"±" in text for _, text, _ in cells}
        marks = (
            "± and brackets give"
            if len(signs) > 1
            else "± gives"
            if signs.pop()
            else "Brackets give"
        )
        return f"{marks} 95% intervals over {usual}{others}."

    @property
    def spans(self) -> list[tuple[str, int]]:
        """Each of the `groups`, with the number of its columns."""
        return [(name, len(list(columns))) for name, columns in groupby(self.groups)]

    @property
    def full_header(self) -> list[str]:
        """The headings in one row, each with its group in front."""
        groups = self.groups or [""] * len(self.header)
        pairs = zip(groups, self.header, strict=True)
        return [f"{group}: {name}" if group else name for group, name in pairs]


@dataclass(frozen=True)
class Line:
    """One curve of a plot."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    intervals: Sequence[Interval | None] = ()
    """The 95% interval at each point, drawn as a bar."""
    leading: bool = False
    """Whether it is drawn thick and dark."""


@dataclass(frozen=True)
class Plot:
    """A line plot that is shown on a page, and saved as SVG and PDF."""

    name: str
    title: str
    axes: tuple[str, str]
    lines: Sequence[Line]
    log: str = ""
    """The axes, of x and y, that are logarithmic."""
    notes: Sequence[str] = ()
    """Drawn under the plot, so that they stay with its files."""
    highest: float | None = None
    """The highest possible score. Bars that pass it, or 0, are cut off there."""


@dataclass(frozen=True)
class Timeline:
    """A picture of which classes arrive at which site at which step."""

    name: str
    title: str
    steps: int
    classes: Sequence[str]
    """All classes, in the order in which the plots give them their colours."""
    sites: Mapping[str, Mapping[int, Sequence[tuple[str, str]]]]
    """For each site and each step that it is there: each class, and what follows its name."""
    external: Sequence[str] = ()
    """The sites that are only scored."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Picture:
    """A PNG file beside the page. It may show patients, so only a private page has one."""

    title: str
    path: Path

    @property
    def name(self) -> str:
        return self.path.name


Block = Table | Plot | Timeline | Picture | str


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. A text is one paragraph."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """One HTML file."""

    title: str
    lead: str
    sections: Sequence[Section]
    headlines: dict[str, str] = field(default_factory=dict)
    """The few figures that stand at the top, by their names."""
    subtitle: str = ""
