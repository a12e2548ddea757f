"""Figures as SVG and PDF, and the drawing of line plots."""

import io
import itertools
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from matplotlib.transforms import offset_copy

from fedcss.report.blocks import Plot

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#7f7f7f")
"""Okabe and Ito's, which stay apart for colour-blind readers."""
GREY = "#5a6675"
MOST_IN_LEGEND = 14
NOTE_HEIGHT = 0.14
"""The height of a line of notes, in inches."""

STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedcss",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def render(draw: Callable[[], Figure]) -> dict[str, bytes]:
    """Draw a figure in the reports' style, and return its files by their suffixes."""
    files = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figure = draw()
        for suffix, undated in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
            figure.savefig(file := io.BytesIO(), format=suffix, metadata=undated)
            files[suffix] = file.getvalue()
    return files


def figure_with_notes(
    frame: tuple[float, float, float, float], above: float, notes: Sequence[str]
) -> tuple[Figure, Axes]:
    """Start a figure. The axes' left edge, bottom edge, width and height are in inches."""
    lines = [line for note in notes for line in textwrap.wrap(note, 130)]
    left, bottom, width, height = frame
    bottom += NOTE_HEIGHT * len(lines)
    figure = Figure((8, whole := bottom + height + above))
    figure.text(0.01, 0.01, "\n".join(lines), fontsize=7.5, color=GREY, va="bottom")
    return figure, figure.add_axes((left / 8, bottom / whole, width / 8, height / whole))


def draw_plot(plot: Plot) -> Figure:
    """Draw the lines with their intervals, and the legend at their right."""
    figure, axes = figure_with_notes((0.64, 0.48, 4.48, 2.79), 0.13, plot.notes)
    axes.set(xlabel=plot.axes[0], ylabel=plot.axes[1])
    styles = itertools.cycle(itertools.product(("-", "--", ":"), COLOURS))
    handles = []
    with_bars = any(any(line.intervals) for line in plot.lines)
    for number, line in enumerate(plot.lines):
        before = len(axes.lines)
        dashes, colour = ("-", "#222222") if line.leading else next(styles)
        marker = "o" if len(line.x) <= 12 else ""
        width = 2.4 if line.leading else 1.3
        handles += axes.plot(
            line.x, line.y, color=colour, ls=dashes, lw=width, marker=marker, ms=3.5
        )
        for x, interval in zip(line.x, line.intervals, strict=False):
            if interval:
                axes.plot((x, x), interval[:2], color=colour, lw=0.8, marker="_", ms=4)
        if with_bars:  # Each line moves a little sideways, so that its bars can be told apart.
            points = (number - (len(plot.lines) - 1) / 2) * min(3, 16 / len(plot.lines))
            for drawn in axes.lines[before:]:
                drawn.set_transform(offset_copy(axes.transData, figure, points, units="points"))
    for name, axis, scale in (
        ("x", axes.xaxis, axes.set_xscale),
        ("y", axes.yaxis, axes.set_yscale),
    ):
        values = [value for line in plot.lines for value in getattr(line, name)]
        if name in plot.log and min(values, default=0) > 0:
            scale("log")
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axis.set_minor_formatter(NullFormatter())
    if "x" not in plot.log:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    elif len(ticks := sorted({x for line in plot.lines for x in line.x})) <= 8:
        axes.set_xticks(ticks)
    if plot.highest:
        (low, high), room = axes.get_ylim(), 0.02 * plot.highest
        axes.set_ylim(max(low, -room), min(high, plot.highest + room))
    axes.grid(alpha=0.25)
    labels = [textwrap.fill(line.label, 44, max_lines=2) for line in plot.lines[:MOST_IN_LEGEND]]
    figure.legend(
        handles[:MOST_IN_LEGEND],
        labels,
        loc="upper left",
        bbox_to_anchor=(0.65, 0.98),
        frameon=False,
        fontsize=8,
    )
    return figure
