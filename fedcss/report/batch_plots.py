"""The plots that compare series. Their bars are the intervals that the tables give after ±."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL, BACKGROUND
from fedcss.report.audit_page import strongest
from fedcss.report.blocks import TITLES, Line, Plot
from fedcss.report.curves import by_round, by_severity
from fedcss.report.notes import listing
from fedcss.report.repeats import Estimate, Repeats
from fedcss.report.result import Result

Family = Mapping[str, Repeats]
"""Series that can be compared, by name."""
Points = Mapping[float, Estimate | None]

MOST_LINES = 14


def comparison_plots(name: str, family: Family, notes: Sequence[str]) -> Iterator[Plot | str]:
    """`notes` go under every plot of scores."""
    shown = dict(list(family.items())[:MOST_LINES])
    headline = next(iter(family.values())).results[0].headline
    score = TITLES[headline]

    def plot(
        suffix: str, title: str, axes: tuple[str, str], curves: Mapping[str, Points], log: str = ""
    ) -> Iterator[Plot]:
        if lines := _lines(curves):
            footer = [*_bars_note(curves), *notes]
            highest = 100 if axes[1] == score else 1
            yield Plot(f"{name}-{suffix}", title, axes, lines, log, footer, highest)

    axis, places = _step_axis(shown)
    curves: dict[str, Points] = {
        key: {x: repeats.score(ALL, headline, step) for step, x in enumerate(places[key])}
        for key, repeats in shown.items()
    }
    yield from plot("steps", "As classes arrive", (axis, score), curves)
    curves = {key: _curve(one, lambda run: by_round(run)[ALL]) for key, one in shown.items()}
    if lines := [replace(line, margins=None) for line in _lines(curves)]:
        title = "Mean validation score during training"
        yield Plot(f"{name}-rounds", title, ("rounds in all", score), lines, notes=notes)
    curves = {key: _curve(repeats, by_severity) for key, repeats in shown.items()}
    yield from plot("robustness", "Under corruption", ("severity", score), curves)

    spent = {key: one for key, repeats in family.items() if (one := _epsilon(repeats)) is not None}
    if silent := [key for key, epsilon in spent.items() if epsilon == 0]:
        yield f"These spent ε = 0, as no site sent anything: {listing(silent)}."
    curves = _by_epsilon(family, spent, lambda run: run.score(ALL, headline))
    yield from plot("privacy", "Utility against privacy", ("ε at each site", score), curves, "x")
    axes, curves = ("ε at each site", "AUC of the strongest test"), _by_epsilon(family, spent, _auc)
    yield from plot("leakage", "Measured leakage against privacy", axes, curves, "x")


def _step_axis(family: Family) -> tuple[str, dict[str, Sequence[int]]]:
    """Steps, if they mean the same in every series. Otherwise, the classes that have arrived.

    Joint training has every class at its step 0, where the others have only a few.
    """
    counts: dict[str, Sequence[int]] = {
        key: max(map(_classes_by_step, repeats.results)) for key, repeats in family.items()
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
    runs = [of_run(result) for result in repeats.results]
    return {x: repeats.of(run.get(x) for run in runs) for x in {x for run in runs for x in run}}


def _epsilon(repeats: Repeats) -> float | None:
    """The most that any site spent in any of the runs."""
    claims = filter(None, (result.summary.get("privacy") for result in repeats.results))
    return max((spent for claim in claims for spent in claim["epsilon"].values()), default=None)


def _by_epsilon(
    family: Family, spent: Mapping[str, float], measure: Callable[[Result], float | None]
) -> dict[str, Points]:
    """Series that differ only in epsilon make one curve. The axis is logarithmic."""
    curves: dict[str, dict[float, Estimate | None]] = defaultdict(dict)
    for key, epsilon in spent.items():
        if 0 < epsilon < math.inf:
            label = re.sub(r"\+?[\w.]*epsilon=[^+ ]*", "", key).lstrip("+ ") or "all series"
            x = float(f"{epsilon:.2g}")
            curve = curves[key if x in curves[label] else label]
            curve[x] = family[key].of(map(measure, family[key].results))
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
            margins = [one.margin or math.nan for one in found.values()]
            lines.append(Line(label, list(found), means, margins))
    return lines


def _bars_note(curves: Mapping[str, Points]) -> list[str]:
    found = (one for points in curves.values() for one in points.values() if one and one.margin)
    bases = ", or ".join(sorted({one.basis for one in found}))
    return [f"Bars are 95% intervals over {bases}."] if bases else []
