"""The plots that compare series. Their bars are the intervals that the tables give."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL, BACKGROUND
from fedcss.report.audit_page import strongest
from fedcss.report.blocks import Line, Plot
from fedcss.report.cells import listing
from fedcss.report.comparison import Family
from fedcss.report.curves import by_round, by_severity
from fedcss.report.notes import SeriesNotes, external
from fedcss.report.repeats import Estimate, Repeats
from fedcss.report.result import Result

Named = Mapping[str, Repeats]
"""Series by the names that a legend gives them."""
Points = Mapping[float, Estimate | None]

MOST_LINES = 14


def comparison_plots(family: Family) -> Iterator[Plot | str]:
    """Yield the plots by step, round, corruption and ε, as far as the runs have such scores."""
    said = SeriesNotes(family.series, family.titles)
    named = {title: family.series[key] for key, title in said.marked_titles().items()}
    shown, notes = dict(list(named.items())[:MOST_LINES]), list(said.sentences())
    run, metric = family.example, family.metrics[0]
    chosen, score = run.describe(metric), run.describe(run.headline).title

    def plot(
        suffix: str,
        title: str,
        axes: tuple[str, str],
        curves: Mapping[str, Points],
        log: str = "",
        highest: float | None = 100,
    ) -> Iterator[Plot]:
        if lines := _lines(curves):
            footer = [*_bars_note(curves), *notes]
            yield Plot(f"{family.name}-{suffix}", title, axes, lines, log, footer, highest)

    axis, places = _step_axis(shown)
    for number, site in enumerate(family.sites if any(len(x) > 1 for x in places.values()) else ()):
        curves: dict[str, Points] = {
            key: {x: repeats.score(ALL, metric, step, site) for step, x in enumerate(places[key])}
            for key, repeats in shown.items()
        }
        suffix, place = (f"-external-{number}", f", at {external(site)}") if number else ("", "")
        axes, highest = (axis, chosen.title), 100 if chosen.unit == "%" else None
        yield from plot(f"steps{suffix}", f"As classes arrive{place}", axes, curves, "", highest)
    curves = {key: _curve(one, lambda run: by_round(run)[ALL]) for key, one in shown.items()}
    if lines := [replace(line, intervals=()) for line in _lines(curves)]:
        title = "Mean validation score during training"
        yield Plot(f"{family.name}-rounds", title, ("rounds in all", score), lines, notes=notes)
    curves = {key: _curve(repeats, by_severity) for key, repeats in shown.items()}
    yield from plot("robustness", "Under corruption", ("severity", score), curves)

    named = {family.titles[key]: repeats for key, repeats in family.series.items()}
    spent = {key: one for key, repeats in named.items() if (one := _epsilon(repeats)) is not None}
    if silent := [key for key, epsilon in spent.items() if epsilon == 0]:
        yield f"These spent ε = 0, as no site sent anything: {listing(silent)}."
    curves = _by_epsilon(named, spent, lambda repeats: repeats.score(ALL, run.headline))
    yield from plot("privacy", "Utility against privacy", ("ε at each site", score), curves, "x")
    axes = ("ε at each site", "AUC of the strongest test")
    curves = _by_epsilon(named, spent, lambda repeats: repeats.of(_auc))
    yield from plot("leakage", "Measured leakage against privacy", axes, curves, "x", 1)


def _step_axis(series: Named) -> tuple[str, dict[str, Sequence[int]]]:
    """Steps, if they mean the same in every series. Otherwise, the classes that have arrived.

    Joint training has every class at its step 0, where the others have only a few.
    """
    counts: dict[str, Sequence[int]] = {
        key: max(map(_classes_by_step, repeats.results)) for key, repeats in series.items()
    }
    if len({tuple(one) for one in counts.values()}) > 1:
        return "classes seen", counts
    return "step", {key: range(len(one)) for key, one in counts.items()}


def _classes_by_step(result: Result) -> list[int]:
    first_steps: dict[str, int] = {}
    for row in result.rows("arrivals") or result.rows("confusion"):
        if row["class"] not in ("", BACKGROUND):
            first_steps.setdefault(row["class"], int(row["step"]))
    return [sum(first <= step for first in first_steps.values()) for step in result.steps]


def _curve(repeats: Repeats, of_run: Callable[[Result], Mapping[int, float]]) -> Points:
    curves = {run: of_run(run) for run in repeats.runs}

    def at(x: int) -> Estimate | None:
        return repeats.of(lambda run: curves[run].get(x))

    return {x: at(x) for x in {x for curve in curves.values() for x in curve}}


def _epsilon(repeats: Repeats) -> float | None:
    """The most that any site spent in any of the runs."""
    claims = filter(None, (result.summary.get("privacy") for result in repeats.runs))
    return max((spent for claim in claims for spent in claim["epsilon"].values()), default=None)


def _by_epsilon(
    series: Named, spent: Mapping[str, float], measure: Callable[[Repeats], Estimate | None]
) -> dict[str, Points]:
    """Series that differ only in epsilon make one curve. The axis is logarithmic."""
    curves: dict[str, dict[float, Estimate | None]] = defaultdict(dict)
    for key, epsilon in spent.items():
        if 0 < epsilon < math.inf:
            label = re.sub(r", (ε = |noise multiplier )[\d.e+]+", "", key)
            x = float(f"{epsilon:.2g}")
            curve = curves[key if x in curves[label] else label]
            curve[x] = measure(series[key])
    return dict(curves)


def _auc(result: Result) -> float | None:
    """A damaged audit gives no point. The run's own report names it."""
    with suppress(InputError):
        tests = filter(None, map(strongest, result.audit["audits"] if result.audit else ()))
        return max((float(test["auc"]["value"]) for _, test in tests), default=None)
    return None


def _lines(curves: Mapping[str, Points]) -> list[Line]:
    lines = []
    for label, points in curves.items():
        if found := {x: one for x in sorted(points) if (one := points[x])}:
            means = [one.mean for one in found.values()]
            lines.append(Line(label, list(found), means, [one.interval for one in found.values()]))
    return lines


def _bars_note(curves: Mapping[str, Points]) -> list[str]:
    found = (one.interval for points in curves.values() for one in points.values() if one)
    bases = "; or over ".join(sorted({interval.over for interval in found if interval}))
    return [f"Bars are 95% intervals over {bases}."] if bases else []
