"""The audit's part of a run's report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedcss.report.blocks import Cell, Line, Plot, Section, Table
from fedcss.report.result import Result

Finding = Mapping[str, Any]

OBSERVERS = {
    "server": "the server",
    "site": "another site",
    "holder": "a holder of the final model",
}
RATES = ("0.1", "0.01", "0.001")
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
    blocks: list[Table | Plot | str] = [
        "Each test guesses whether someone was in the training data. An AUC of 0.5 is chance. "
        "Intervals are 95%, a dash marks a rate that the sample is too small for, and a test that "
        "fails shows only that this test fails.",
        *audit["remarks"],
    ]
    for found in audit["audits"]:
        blocks += _observer(found)
    if audit["copying"]:
        blocks.append(copying_table(audit["copying"]))
    return Section("Audit", blocks)


def copying_table(rows: Sequence[Finding]) -> Table:
    names = [name for name in MEASURES if name in rows[0]]
    cells = [[row["kind"], row["pictures"], *(row[name] for name in names)] for row in rows]
    header = ["", "pictures", *(MEASURES[name] for name in names)]
    return Table(
        "copying", "Replay, which never leaves its site, beside its source", header, cells, digits=2
    )


def strongest(found: Finding) -> tuple[str, Finding] | None:
    """The test with the highest AUC, among those on all members."""
    tests = [pair for pair in found["tests"].items() if pair[1]["auc"] and ":" not in pair[0]]
    return max(tests, key=lambda pair: pair[1]["auc"]["value"], default=None)


def rate_cells(test: Finding) -> list[Cell]:
    rates = (_estimate(test["tpr"][rate], 100, "{:.1f}", "%") for rate in RATES)
    return [test["members"], test["non_members"], _estimate(test["auc"], 1, "{:.2f}", ""), *rates]


def tests_table(found: Finding) -> Table:
    rows = [
        [name, *rate_cells(test), _estimate(test["shuffled_auc"], 1, "{:.2f}", "", brief=True)]
        for name, test in found["tests"].items()
    ]
    if ceiling := found["ceiling"]:
        rows.append(
            [
                "the most that ε allows",
                None,
                None,
                None,
                *(f"{100 * ceiling[r]:.1f}%" for r in RATES),
                None,
            ]
        )
    title = f"Membership of one {found['unit']}, as {OBSERVERS[found['observer']]} sees it"
    return Table(
        f"audit-{found['observer']}-{found['unit']}",
        title,
        ["test", *COLUMNS, "AUC if shuffled"],
        rows,
    )


def exposures_text(found: Finding) -> str:
    counts = found["exposures"]
    text = f"It can isolate {counts['isolated_statistics']} class statistics"
    if counts["fewest_groups"]:
        fewest, small = counts["fewest_groups"], counts["under_10_groups"]
        text += f"; the smallest rests on {fewest} groups, and {small} on fewer than 10"
    if "means_and_components" in counts:
        thin, numbers = counts["on_one_or_two_images"], counts["means_and_components"]
        text += f". Of their {numbers:,} means and components, {thin:,} rest on one or two images"
    return f"{text}."


def _observer(found: Finding) -> Iterator[Table | Plot | str]:
    table = tests_table(found)
    yield (
        table if found["tests"] else f"No test applies to what {OBSERVERS[found['observer']]} sees."
    )
    if "exposures" in found:
        yield exposures_text(found)
    if not (best := strongest(found)):
        return
    curves = {name: test["roc"] for name, test in found["tests"].items() if test["roc"]}
    lowest = min(curve[0][0] for curve in curves.values())
    lines = [
        Line(name, [f for f, _ in curve], [max(t, lowest / 2) for _, t in curve])
        for name, curve in curves.items()
    ]
    diagonal = [lowest ** (at / 20) for at in range(21)]
    chance = Line("chance", diagonal, diagonal, leading=True)
    yield Plot(
        f"{table.name}-roc",
        "ROC",
        ("false-positive rate", "true-positive rate"),
        [*lines, chance],
        log="xy",
    )
    rows = [
        [part, name, *rate_cells(test)]
        for part in ("site", "class")
        for name, test in best[1][f"by_{part}"].items()
    ]
    yield Table(
        f"{table.name}-parts", f"By site and class: {best[0]}", ["", "", *COLUMNS], rows, text=2
    )


def _estimate(
    found: Finding | None, scale: int, form: str, unit: str, *, brief: bool = False
) -> str:
    if not found:
        return "–"
    value, low, high = (form.format(scale * found[key]) for key in ("value", "low", "high"))
    return f"{value}{unit}" if brief else f"{value}{unit} ({low}–{high})"
