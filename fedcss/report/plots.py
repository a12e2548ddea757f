"""Line plots, as SVG and PDF."""

import io
import itertools
import textwrap
import warnings
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from fedcss.report.blocks import Plot

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#7f7f7f")
"""Okabe and Ito's, which stay apart for colour-blind readers."""
MOST_IN_LEGEND = 14
NOTE_HEIGHT = 0.14
"""Of a line, in inches."""

STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedcss",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def render(plot: Plot) -> dict[str, bytes]:
    """By file suffix."""
    files = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figure = _draw(plot)
        for suffix, undated in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
            figure.savefig(file := io.BytesIO(), format=suffix, metadata=undated)
            files[suffix] = file.getvalue()
    return files


def _draw(plot: Plot) -> Figure:
    notes = [line for note in plot.notes for line in textwrap.wrap(note, 130)]
    footer = NOTE_HEIGHT * len(notes)
    figure = Figure((8, height := 3.4 + footer))
    frame = (0.08, (0.48 + footer) / height, 0.56, 2.79 / height)
    axes = figure.add_axes(frame, xlabel=plot.axes[0], ylabel=plot.axes[1])
    figure.text(0.01, 0.01, "\n".join(notes), fontsize=7.5, color="#5a6675", va="bottom")
    styles = itertools.cycle(itertools.product(("-", "--", ":"), COLOURS))
    handles = []
    for line in plot.lines:
        dashes, colour = ("-", "#222222") if line.leading else next(styles)
        marker = "o" if len(line.x) <= 12 else ""
        width = 2.4 if line.leading else 1.3
        handles += axes.plot(
            line.x, line.y, color=colour, ls=dashes, lw=width, marker=marker, ms=3.5
        )
        if line.margins:
            axes.errorbar(line.x, line.y, line.margins, fmt="none", color=colour, lw=0.8, capsize=2)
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
