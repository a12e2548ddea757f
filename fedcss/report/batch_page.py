"""The report of a folder of runs: series side by side, with intervals and paired differences."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from fedcss.core.labels import ALL, NEW, OLD, SERVER
from fedcss.report.audit_page import strongest
from fedcss.report.blocks import TITLES, Cell, Line, Page, Plot, Section, Table, in_units
from fedcss.report.curves import by_round, by_severity, by_step
from fedcss.report.result import Result

Series = Mapping[str, Sequence[Result]]

MOST_LINES = 14


def batch_page(title: str, series: Series) -> Page:
    """Series are compared only if they have the same task and data format."""
    families: dict[tuple[str, str], dict[str, Sequence[Result]]] = defaultdict(dict)
    for name, results in series.items():
        if results[0].headline in results[0].final:
            families[results[0].summary["task"], results[0].scenario["data"]["format"]][name] = (
                results
            )
    sections = [
        Section(f"{task.capitalize()} on {data}", list(_comparison(f"{task}-{data}", family)))
        for (task, data), family in families.items()
    ]
    lead = (
        "A series is the runs that differ only in their seeds. Scores are in per cent after "
        "the last step, and ± is a 95% interval over seeds. Choose by the validation column."
    )
    counts = {"runs": str(sum(map(len, series.values()))), "series": str(len(series))}
    return Page(title, lead, sections, counts)


def margin(values: Sequence[float]) -> float:
    """Half of Student's 95% interval for the mean; 0 for a single value."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return 0.0
    return (
        float(stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / math.sqrt(len(values))
    )


def paired_differences(results: Sequence[Result], baseline: Sequence[Result]) -> list[float]:
    """Between the runs that have the same seeds."""
    theirs = {tuple(one.seeds.values()): one.final[one.headline] for one in baseline}
    pairs = ((one, theirs.get(tuple(one.seeds.values()))) for one in results)
    return [one.final[one.headline] - other for one, other in pairs if other is not None]


def _comparison(name: str, family: Series) -> Iterator[Table | Plot | str]:
    headline = next(iter(family.values()))[0].headline
    ranked = sorted(
        family, key=lambda key: -statistics.fmean(one.final[headline] for one in family[key])
    )
    parts = zip(*(key.split("+") for key in family), strict=False)
    alike = takewhile(lambda names: len(set(names)) == 1 < len(family), parts)
    stem = "+".join(names[0] for names in alike)
    short = {key: key.removeprefix(stem).lstrip("+") or key for key in ranked}
    if stem:
        yield f"Every name begins with {stem}."
    rows = [[short[key], *_row(family[key], family[ranked[0]])] for key in ranked]
    header = [
        "series",
        "runs",
        "validation",
        "test",
        "paired difference from the best",
        "old classes",
        "new classes",
        "forgetting",
        "sent by sites",
        "seconds",
    ]
    yield Table(f"{name}-series", f"The {TITLES[headline]} of each series", header, rows)
    shown = {short[key]: family[key] for key in ranked[:MOST_LINES]}
    curves = {key: [by_step(one)[ALL] for one in results] for key, results in shown.items()}
    yield Plot(
        f"{name}-steps",
        "As classes arrive; bars are one standard deviation",
        ("step", TITLES[headline]),
        _lines(curves),
    )
    curves = {key: [by_round(one)[ALL] for one in results] for key, results in shown.items()}
    if lines := [replace(line, margins=None) for line in _lines(curves)]:
        axes = ("rounds in all", TITLES[headline])
        yield Plot(f"{name}-rounds", "Mean validation score during training", axes, lines)
    curves = {key: [by_severity(one) for one in results] for key, results in shown.items()}
    if lines := _lines(curves):
        yield Plot(f"{name}-robustness", "Under corruption", ("severity", TITLES[headline]), lines)
    yield from _privacy(name, {short[key]: family[key] for key in ranked}, TITLES[headline])


def _row(results: Sequence[Result], best: Sequence[Result]) -> list[Cell]:
    headline = results[0].headline
    finals = [_last_scores(one) for one in results]
    sent = sum(
        int(row["bytes"])
        for one in results
        for row in one.rows("messages")
        if row["receiver"] == SERVER and row["kind"] != "evaluation"
    )

    def mean(*key: str) -> float | None:
        values = [final[key] for final in finals if key in final]
        return statistics.fmean(values) if values else None

    return [
        len(results),
        mean(ALL, f"validation_{headline}"),
        _with_margin([one.final[headline] for one in results]),
        "" if results is best else _with_margin(paired_differences(results, best)),
        mean(OLD, headline),
        mean(NEW, headline),
        mean(OLD, "forgetting"),
        in_units(sent // len(results)),
        round(statistics.fmean(one.summary["seconds"]["total"] for one in results)),
    ]


def _privacy(name: str, family: Series, score: str) -> Iterator[Plot]:
    """Series that differ only in epsilon make one curve."""
    utility: dict[str, list[dict[float, float]]] = defaultdict(list)
    leakage: dict[str, list[dict[float, float]]] = defaultdict(list)
    for key, one in ((key, one) for key, results in family.items() for one in results):
        if claim := one.summary.get("privacy"):
            curve = (
                re.sub(r"\+?[\w.]*epsilon=[^+]*", "", key).lstrip("+") or one.summary["strategy"]
            )
            epsilon = float(f"{max(claim['epsilon'].values()):.2g}")
            utility[curve].append({epsilon: one.final[one.headline]})
            tests = filter(None, map(strongest, one.audit["audits"] if one.audit else ()))
            leakage[curve] += [
                {epsilon: auc} for auc in sorted(test["auc"]["value"] for _, test in tests)[-1:]
            ]
    if lines := _lines(utility):
        yield Plot(
            f"{name}-privacy", "Utility against privacy", ("ε at each site", score), lines, log="x"
        )
    if lines := _lines(leakage):
        yield Plot(
            f"{name}-leakage",
            "Measured leakage against privacy",
            ("ε at each site", "AUC of the strongest test"),
            lines,
            log="x",
        )


def _last_scores(result: Result) -> dict[tuple[str, ...], float]:
    """Of all sites together, by class and metric."""
    last = max(by_step(result)[ALL])
    return {key[2:]: value for key, value in result.scores.items() if key[:2] == (last, ALL)}


def _lines(curves: Mapping[str, Sequence[Mapping[Any, float]]]) -> list[Line]:
    """Means over runs, with bars of one standard deviation."""
    lines = []
    for label, runs in curves.items():
        if xs := sorted({x for run in runs for x in run}):
            ys = [[run[x] for run in runs if x in run] for x in xs]
            spreads = [statistics.stdev(y) if len(y) > 1 else 0 for y in ys]
            lines.append(Line(label, xs, [statistics.fmean(y) for y in ys], spreads))
    return lines


def _with_margin(values: Sequence[float]) -> str:
    if not values:
        return "no pairs"
    return f"{statistics.fmean(values):.1f}" + f" ± {margin(values):.1f}" * (len(values) > 1)
