"""The report of one run, from its public files alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fedcss.core.labels import ALL, BACKGROUND, OLD, SERVER
from fedcss.report.audit_page import audit_section
from fedcss.report.blocks import Line, Page, Plot, Section, Table
from fedcss.report.cells import Cell, in_units
from fedcss.report.curves import by_severity
from fedcss.report.method_words import method_in_words
from fedcss.report.names import method_title
from fedcss.report.notes import grouping_notes
from fedcss.report.replay_section import replay_section
from fedcss.report.result import Result
from fedcss.report.score_sections import (
    external_section,
    final_score,
    rounds_section,
    sites_section,
    steps_section,
)
from fedcss.report.timeline import timeline_of


def run_page(result: Result) -> Page:
    """Lay out the page. A section that the run has nothing for is left out."""
    timeline = timeline_of(result, "arrivals", counts=True)
    arrivals = timeline or "This folder has no record of who brought what when."
    sections = [
        Section("Method", [*method_in_words(result), arrivals]),
        steps_section(result),
        *external_section(result),
        sites_section(result),
        *rounds_section(result),
        _confusion(result),
        *replay_section(result),
        _traffic(result),
        *_robustness(result),
        audit_section(result),
        _provenance(result),
    ]
    lead = [
        result.scenario.get("description", ""),
        *_origins(result),
        "Test scores are in per cent, unless a unit is given.",
    ]
    if result.limits:
        lead.append(f"Brackets give 95% intervals over {result.unit}.")
    lead += grouping_notes([result])
    title = f"{result.summary['task'].capitalize()} by {method_title(result)}"
    return Page(title, " ".join(lead).strip(), sections, dict(_headlines(result)), result.name)


def _headlines(result: Result) -> Iterator[tuple[str, str]]:
    for label, metric in (*((ALL, one) for one in result.main_metrics), (OLD, "forgetting")):
        if score := final_score(result, label, metric):
            title, _, unit = result.describe(metric)
            yield title if unit in ("%", "") else f"{title}, {unit}", score.text
    if privacy := result.summary.get("privacy"):
        yield f"ε for one {privacy['unit']}", f"{max(privacy['epsilon'].values()):.2f}"


def _origins(result: Result) -> Iterator[str]:
    """Say which runs it was made from, if it was continued or had a site withdrawn."""
    for origin in result.summary.get("origins", ()):
        run, steps = origin.get("run") or "another run", origin["steps"]
        if origin["action"] == "continued":
            made = f"It continues {run}"
        else:
            made = f"It is {run} without {origin.get('site') or 'one site'}"
        yield f"{made}, and takes over {steps} step{'s' * (steps != 1)} without training again."


def _confusion(result: Result) -> Section:
    rows = [row for row in result.rows("confusion") if row["part"] == "test"]
    last, classes = result.steps[-1], result.summary["classes"]
    summed = any(row["site"] == ALL for row in rows)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if (
            int(row["step"]) == last
            and row["site"] not in result.external
            and (row["site"] == ALL or not summed)
        ):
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
    rows: list[list[Cell]] = [
        [*pair, in_units(sent[*pair, True]), in_units(sent[*pair, False])] for pair in pairs
    ]
    table = Table(
        "bytes",
        "All that crossed a site's boundary",
        ["site", "kind", "bytes sent", "bytes received"],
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
        result.describe(result.headline).title,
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
        "Provenance",
        [Table("provenance", "How it was run", ["what", "value"], list(facts.items()), text=2)],
    )
