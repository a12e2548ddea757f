"""The report of one run, from its public files alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedcss.core.labels import ALL, BACKGROUND, OLD, SERVER
from fedcss.report.audit_page import audit_section
from fedcss.report.blocks import TITLES, Cell, Line, Page, Plot, Section, Table, in_units
from fedcss.report.curves import by_severity
from fedcss.report.notes import grouping_notes
from fedcss.report.result import Result
from fedcss.report.score_sections import rounds_section, sites_section, steps_section


def run_page(result: Result) -> Page:
    summary = result.summary
    sections = [
        *_arrivals(result),
        steps_section(result),
        *rounds_section(result),
        sites_section(result),
        _confusion(result),
        _traffic(result),
        *_robustness(result),
        audit_section(result),
        _provenance(result),
    ]
    headlines = {TITLES.get(name, name): f"{value:.1f}" for name, value in summary["final"].items()}
    if (forgetting := result.score(OLD, "forgetting")) is not None:
        headlines["forgetting"] = f"{forgetting:.1f}"
    if privacy := summary.get("privacy"):
        headlines[f"ε for one {privacy['unit']}"] = f"{max(privacy['epsilon'].values()):.2f}"
    lead = [
        result.scenario.get("description", ""),
        f"{summary['task'].capitalize()} by {Path(summary['strategy']).name}.",
        "Test scores are in per cent.",
        *grouping_notes([result]),
    ]
    return Page(result.name, " ".join(lead).strip(), sections, headlines)


def _arrivals(result: Result) -> Iterator[Section]:
    cells: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in result.rows("arrivals"):
        cells[row["site"]][int(row["step"])].append(
            f"{row['class']} {row['images']}".strip() or "(idle)"
        )
    if cells:
        steps = range(max(step for site in cells.values() for step in site) + 1)
        rows = [
            [site, *("\n".join(at[step]) or "–" for step in steps)] for site, at in cells.items()
        ]
        header = ["site", *(f"step {step}" for step in steps)]
        title = "The classes that arrive, with their training images"
        yield Section("Arrivals", [Table("arrivals", title, header, rows, text=len(header))])


def _confusion(result: Result) -> Section:
    rows = [row for row in result.rows("confusion") if row["part"] == "test"]
    last, classes = result.steps[-1], result.summary["classes"]
    summed = any(row["site"] == ALL for row in rows)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if int(row["step"]) == last and (row["site"] == ALL or not summed):
            counts[row["class"]][row["predicted"]] += int(row["count"])
    columns = [*classes, ""] if any(one[""] for one in counts.values()) else classes
    shares = [
        [c, *(100 * counts[c][p] / counts[c].total() for p in columns), counts[c].total()]
        for c in classes
        if counts[c].total()
    ]
    header = [
        "true class",
        *(name or "no answer" for name in columns),
        "pixels" if BACKGROUND in classes else "images",
    ]
    title = "What each class was taken for after the last step, in per cent"
    table = Table("confusion", title, header, shares, shaded=True, notes=grouping_notes([result]))
    return Section("Confusion", [table])


def _traffic(result: Result) -> Section:
    sent: Counter[tuple[str, str, bool]] = Counter()
    for row in result.rows("messages"):
        outgoing = row["receiver"] == SERVER
        sent[row["sender" if outgoing else "receiver"], row["kind"], outgoing] += int(row["bytes"])
    pairs = dict.fromkeys(
        (site, kind) for site, kind, _ in sorted(sent, key=lambda key: key[1] == "evaluation")
    )
    rows = [[*pair, in_units(sent[*pair, True]), in_units(sent[*pair, False])] for pair in pairs]
    table = Table(
        "bytes",
        "All that crossed a site's boundary",
        ["site", "kind", "sent", "received"],
        rows,
        text=2,
    )
    return Section(
        "Messages",
        [table, "Evaluation is the experimenter's instrument, and no part of the method."],
    )


def _robustness(result: Result) -> Iterator[Section]:
    if not (means := by_severity(result)):
        return
    scores: dict[str, list[Cell]] = defaultdict(list)
    for row in result.rows("robustness"):
        if row["metric"] == result.headline and row["severity"] != "0":
            scores[row["corruption"]].append(float(row["value"]))
    title, severities = (
        TITLES[result.headline],
        dict.fromkeys(
            row["severity"] for row in result.rows("robustness")[::-1] if row["severity"] != "0"
        ),
    )
    line = Line("mean over corruptions", list(means), list(means.values()), leading=True)
    header = ["corruption", *(f"severity {severity}" for severity in reversed(severities))]
    yield Section(
        "Robustness",
        [
            Plot(
                "robustness",
                "Under corruption, where severity 0 is clean",
                ("severity", title),
                [line],
                notes=grouping_notes([result]),
            ),
            Table(
                "corruptions",
                f"{title} by corruption",
                header,
                [[name, *row] for name, row in scores.items()],
                shaded=True,
                notes=grouping_notes([result]),
            ),
        ],
    )


def _provenance(result: Result) -> Section:
    summary = result.summary
    facts = {
        "seeds": ", ".join(f"{name} {seed}" for name, seed in result.seeds.items()),
        "seconds": ", ".join(f"{phase} {spent:g}" for phase, spent in summary["seconds"].items()),
        **{
            part: ", ".join(f"{k} {v}" for k, v in summary[part].items())
            for part in ("versions", "hardware")
        },
        "data digest": summary.get("data_digest"),
    }
    return Section(
        "Provenance", [Table("provenance", "How it was run", ["", ""], list(facts.items()), text=2)]
    )
