"""The audit's part of a run's report."""

from collections.abc import Iterator, Sequence

from fedcss.audit.layout import FALSE_POSITIVE_RATES, FORMAT, Finding
from fedcss.report.blocks import Block, Line, Plot, Section, Table
from fedcss.report.cells import Cell, Interval, Number, measured
from fedcss.report.result import Result

OBSERVERS = {
    "server": "the server",
    "site": "another site",
    "holder": "a holder of the final model",
}
RATES = tuple(map(str, FALSE_POSITIVE_RATES))
COLUMNS = (
    "members",
    "others",
    "AUC",
    *(f"found at {100 * float(r):g}% false alarms" for r in RATES),
)
MEASURES = {
    "psnr": "PSNR, dB",
    "ssim": "SSIM",
    "sifid": "SIFID",
    "lpips": "LPIPS",
    "patches_copied": "share of patches copied",
    "source_retrieved": "share that retrieve the source",
}


def audit_section(result: Result) -> Section:
    if not (audit := result.audit):
        return Section("Audit", ["Not audited. `fedcss audit` measures what this run leaked."])
    blocks: list[Block] = [
        "Each test guesses whether someone was in the training data. An AUC of 0.5 is chance. "
        "Intervals are 95%, a dash marks a rate that the sample is too small for, and a test that "
        "fails shows only that this test fails.",
        *audit["remarks"],
    ]
    if audit.get("format") != FORMAT:
        blocks.append(
            "An earlier version made this audit, with tests that could be biased. "
            "Run `fedcss audit` again."
        )
    for found in audit["audits"]:
        blocks += _observer(found)
    return Section("Audit", blocks)


def copying_table(rows: Sequence[Finding]) -> Table:
    names = [name for name in MEASURES if name in rows[0]]
    cells = [[row.get(key) for key in ("kind", "pictures", *names)] for row in rows]
    header = ["", "pictures", *(MEASURES[name] for name in names)]
    return Table(
        "copying", "Replay, which never leaves its site, beside its source", header, cells, digits=2
    )


def strongest(found: Finding) -> tuple[str, Finding] | None:
    """The test with the highest AUC, among those on all members.

    The highest of several is too high by chance, so it gets the interval that allows for that.
    """
    tests = [pair for pair in found["tests"].items() if pair[1]["auc"] and ":" not in pair[0]]
    if not tests:
        return None
    name, test = max(tests, key=lambda pair: pair[1]["auc"]["value"])
    return name, {**test, "auc": test.get("auc_among_tests") or test["auc"]}


def rate_cells(test: Finding) -> list[Cell]:
    rates = (_estimate(test["tpr"].get(rate), percent=True) for rate in RATES)
    return [test["members"], test["non_members"], _estimate(test["auc"]), *rates]


def tests_table(found: Finding) -> Table:
    rows: list[list[Cell]] = [
        [name, *rate_cells(test), (test["shuffled_auc"] or {}).get("value")]
        for name, test in found["tests"].items()
    ]
    if ceiling := found["ceiling"]:
        rates = (measured(100 * ceiling[r], None, unit="%") if r in ceiling else "" for r in RATES)
        rows.append(["the most that ε allows", "", "", "", *rates, ""])
    notes = []
    if unmatched := max(
        (test.get("unmatched") or 0 for test in found["tests"].values()), default=0
    ):
        notes.append(
            f"Up to {unmatched:,} units of a test are left out, as the other side has none of the "
            "same site, classes and size."
        )
    title = f"Membership of one {found['unit']}, as {OBSERVERS[found['observer']]} sees it"
    return Table(
        f"audit-{found['observer']}-{found['unit']}",
        title,
        ["test", *COLUMNS, "AUC if shuffled"],
        rows,
        digits=2,
        notes=notes,
    )


def exposures_text(found: Finding) -> str:
    counts = found["exposures"]
    text = f"It can isolate {counts.get('isolated_statistics')} class statistics"
    if fewest := counts.get("fewest_groups"):
        small = counts.get("under_10_groups")
        text += f"; the smallest rests on {fewest} groups, and {small} on fewer than 10"
    thin, numbers = counts.get("on_one_or_two_images"), counts.get("means_and_components")
    if numbers and thin is not None:
        text += f". Of their {numbers:,} means and components, {thin:,} rest on one or two images"
    return f"{text}."


def _observer(found: Finding) -> Iterator[Block]:
    table = tests_table(found)
    yield (
        table if found["tests"] else f"No test applies to what {OBSERVERS[found['observer']]} sees."
    )
    if "exposures" in found:
        yield exposures_text(found)
    if curves := {name: test["roc"] for name, test in found["tests"].items() if test["roc"]}:
        yield _roc_plot(f"{table.name}-roc", curves)
    if not (best := strongest(found)):
        return
    rows = [
        [part, name, *rate_cells(test)]
        for part in ("site", "class")
        for name, test in best[1][f"by_{part}"].items()
    ]
    if rows:
        title, header = f"By site and class: {best[0]}", ["", "", *COLUMNS]
        yield Table(f"{table.name}-parts", title, header, rows, text=2)


def _roc_plot(name: str, curves: Finding) -> Plot:
    lowest = min(curve[0][0] for curve in curves.values())
    lines = [
        Line(test, [f for f, _ in curve], [max(t, lowest / 2) for _, t in curve])
        for test, curve in curves.items()
    ]
    diagonal = [lowest ** (at / 20) for at in range(21)]
    lines.append(Line("chance", diagonal, diagonal, leading=True))
    return Plot(name, "ROC", ("false-positive rate", "true-positive rate"), lines, log="xy")


def _estimate(found: Finding | None, *, percent: bool = False) -> Number | None:
    if not found:
        return None
    value, low, high = (found[key] * (100 if percent else 1) for key in ("value", "low", "high"))
    interval = Interval(low, high, "members and others")
    return measured(value, interval, unit="%") if percent else measured(value, interval, digits=2)
