"""The picture of who brings what when: its content, and how it is drawn."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, cycle

from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fedcss.report.blocks import Timeline
from fedcss.report.plots import COLOURS, GREY, figure_with_notes
from fedcss.report.result import Result
from fedcss.report.traffic import Traffic

MOST_SITES, MOST_CLASSES = 12, 6
"""How many sites are drawn, and how many classes at one site and step."""
MOST_STEPS_WITH_COUNTS = 5
LINE_HEIGHT = 0.22
"""The height of one class, in inches."""


def timeline_of(result: Result, name: str, *, counts: bool) -> Timeline | None:
    """Read the arrivals of a run. With `counts`, each class has its number of training images."""
    withheld = Traffic(result).withheld_classes
    sites: dict[str, dict[int, list[tuple[str, str]]]] = defaultdict(dict)
    notes = {"A grey band shows the steps at which a site takes part.": None}
    for row in result.rows("arrivals"):
        step, label = int(row["step"]), ""
        arriving = sites[row["site"]].setdefault(step, [])
        if counts and row["images"] and len(result.steps) <= MOST_STEPS_WITH_COUNTS:
            label += f" ({int(row['images']):,})"
            notes["Brackets hold the number of training images."] = None
        if counts and (step, row["site"], row["class"]) in withheld:
            label += " †"
            notes["† Withheld for privacy."] = None
        if row["class"]:
            arriving.append((row["class"], label))
    if not sites:
        return None
    if len(sites) > MOST_SITES:
        notes[f"These are the first {MOST_SITES} of {len(sites)} sites."] = None
    shown = dict(list(sites.items())[:MOST_SITES])
    title, steps = "Who brings what when", len(result.steps)
    return Timeline(
        name, title, steps, result.summary["classes"], shown, result.external, [" ".join(notes)]
    )


def draw_timeline(timeline: Timeline) -> Figure:
    """Draw a row for each site and a column for each step, with a colour for each class."""
    rows: dict[str, Mapping[int, Sequence[tuple[str, str]]]] = {
        site: {step: _shortened(arriving) for step, arriving in steps.items()}
        for site, steps in timeline.sites.items()
    }
    rows |= {site: {} for site in timeline.external}
    heights = [max([1, *map(len, steps.values())]) + 0.8 for steps in rows.values()]
    colours = dict(zip(timeline.classes, cycle(COLOURS), strict=False))
    width, height = min(6.6, 1.9 * timeline.steps), LINE_HEIGHT * sum(heights)
    figure, axes = figure_with_notes((1.3, 0.1, width, height), 0.3, timeline.notes)
    letters = int(15 * width / timeline.steps)
    tops = list(accumulate(heights, initial=0.0))
    for (site, steps), top, tall in zip(rows.items(), tops, heights, strict=False):
        if site in timeline.external:
            band = (0, top + 0.2), timeline.steps, tall - 0.4
            axes.add_patch(Rectangle(*band, fill=False, ec=GREY, ls=":", lw=0.8))
            middle = timeline.steps / 2, top + tall / 2
            axes.text(*middle, "external: only scored", ha="center", va="center", color=GREY)
        for step, arriving in steps.items():
            axes.add_patch(Rectangle((step, top + 0.2), 1, tall - 0.4, fc="#eceff3", lw=0))
            for line, (name, label) in enumerate(arriving):
                colour, y = colours.get(name, "#ffffff"), top + 0.45 + line
                axes.add_patch(Rectangle((step + 0.03, y), 0.94, 0.9, fc=to_rgba(colour, 0.4)))
                room = max(1, letters - len(label))
                text = (name if len(name) <= room else f"{name[: room - 1]}…") + label
                axes.text(step + 0.5, y + 0.48, text, ha="center", va="center", fontsize=8)
    names = [textwrap.fill(site, 18, max_lines=2, placeholder="…") for site in rows]
    axes.set_yticks([top + tall / 2 for top, tall in zip(tops, heights, strict=False)], names)
    marked = range(0, timeline.steps, 1 + timeline.steps // 13)
    axes.set_xticks([step + 0.5 for step in marked], [f"step {step}" for step in marked])
    axes.set(xlim=(-0.01, timeline.steps + 0.01), ylim=(tops[-1], 0), frame_on=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    return figure


def _shortened(arriving: Sequence[tuple[str, str]]) -> Sequence[tuple[str, str]]:
    if len(arriving) <= MOST_CLASSES:
        return arriving
    return [*arriving[: MOST_CLASSES - 1], (f"{len(arriving) - MOST_CLASSES + 1} more", "")]
