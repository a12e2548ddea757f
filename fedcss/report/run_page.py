"""The report of one run, from its public files alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fedcss.core.labels import ALL, BACKGROUND, NEW, OLD, SERVER
from fedcss.report.audit_page import audit_section
from fedcss.report.blocks import TITLES, Cell, Line, Page, Plot, Section, Table, in_units
from fedcss.report.curves import Curves, by_round, by_severity, by_step
from fedcss.report.result import Result, Scores

MOST_LINES = 12


def run_page(result: Result) -> Page:
    summary, scores = result.summary, result.scores
    sections = [
        *_arrivals(result),
        _by_step(result, scores),
        *_rounds(result),
        _by_site(result, scores),
        _confusion(result),
        _traffic(result),
        *_robustness(result),
        audit_section(result),
        _provenance(result),
    ]
    headlines = {TITLES.get(name, name): f"{value:.1f}" for name, value in summary["final"].items()}
    if (forgetting := scores.get((_steps(scores)[-1], ALL, OLD, "forgetting"))) is not None:
        headlines["forgetting"] = f"{forgetting:.1f}"
    if privacy := summary.get("privacy"):
        headlines[f"ε for one {privacy['unit']}"] = f"{max(privacy['epsilon'].values()):.2f}"
    lead = f"{summary['task'].capitalize()} by {summary['strategy']}. Test scores are in per cent."
    return Page(
        result.name, f"{result.scenario['description']} {lead}".strip(), sections, headlines
    )


def scores_by_step(result: Result) -> Table:
    """The test scores of each class after each step."""
    scores, headline = result.scores, result.headline
    groups = result.scenario.get("evaluation", {}).get("groups", {})
    lines = [
        *((name, name, result.per_class) for name in result.summary["classes"]),
        *((name, name, headline) for name in groups),
        ("old classes", OLD, headline),
        ("new classes", NEW, headline),
        ("forgetting", OLD, "forgetting"),
        (TITLES[headline], ALL, headline),
    ]
    steps = _steps(scores)
    rows = [
        [title, *(scores.get((s, ALL, label, metric)) for s in steps)]
        for title, label, metric in lines
    ]
    title = f"{TITLES.get(result.per_class, result.per_class.capitalize())} after each step"
    return Table(
        "scores-by-step", title, ["class", *(f"step {s}" for s in steps)], rows, shaded=True
    )


def _steps(scores: Scores) -> list[int]:
    return sorted({step for step, *_ in scores}) or [0]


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


def _class_lines(result: Result, curves: Curves) -> list[Line]:
    classes = result.summary["classes"]
    titles = {ALL: TITLES[result.headline]} | {c: c for c in classes if len(classes) <= MOST_LINES}
    return [
        Line(title, list(curves[label]), list(curves[label].values()), leading=label == ALL)
        for label, title in titles.items()
    ]


def _by_step(result: Result, scores: Scores) -> Section:
    steps, classes = _steps(scores), result.summary["classes"]

    lines = _class_lines(result, by_step(result))
    plot = Plot("scores", "Scores as classes arrive", ("step", "per cent"), lines)
    blocks: list[Table | Plot | str] = [plot, scores_by_step(result)]
    rows = [[c, *(scores.get((s, ALL, c, "forgetting")) for s in steps[1:])] for c in classes]
    if rows := [row for row in rows if any(cell is not None for cell in row[1:])]:
        title = "Forgetting: the best score at an earlier step, minus the present one"
        blocks.append(
            Table("forgetting", title, ["class", *(f"step {s}" for s in steps[1:])], rows)
        )
    return Section("Scores", blocks)


def _rounds(result: Result) -> Iterator[Section]:
    if curves := by_round(result):
        lines = _class_lines(result, curves)
        axes = ("rounds in all", "per cent")
        yield Section("Rounds", [Plot("rounds", "Validation scores during training", axes, lines)])


def _by_site(result: Result, scores: Scores) -> Section:
    steps, classes = _steps(scores), result.summary["classes"]
    sites = list(dict.fromkeys(site for _, site, *_ in scores))
    last = [
        [site, *(scores.get((steps[-1], site, c, result.per_class)) for c in classes)]
        for site in sites
    ]
    means = [
        [site, *(scores.get((s, site, ALL, result.headline)) for s in steps)] for site in sites
    ]
    title = f"Each site's {TITLES[result.headline]}, over the classes that it has test images of"
    return Section(
        "Sites",
        [
            Table(
                "sites-by-class",
                "On each site's own test images, after the last step",
                ["site", *classes],
                last,
                shaded=True,
            ),
            Table(
                "sites-by-step", title, ["site", *(f"step {s}" for s in steps)], means, shaded=True
            ),
        ],
    )


def _confusion(result: Result) -> Section:
    rows = [row for row in result.rows("confusion") if row["part"] == "test"]
    last, classes = max((int(row["step"]) for row in rows), default=0), result.summary["classes"]
    summed = any(row["site"] == ALL for row in rows)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if int(row["step"]) == last and (row["site"] == ALL or not summed):
            counts[row["class"]][row["predicted"]] += int(row["count"])
    columns = classes + [""] * any(one[""] for one in counts.values())
    shares = [
        [c, *(100 * counts[c][p] / counts[c].total() for p in columns), counts[c].total()]
        for c in classes
        if c in counts
    ]
    header = [
        "true class",
        *(name or "no answer" for name in columns),
        "pixels" if BACKGROUND in classes else "images",
    ]
    title = "What each class was taken for after the last step, in per cent"
    return Section("Confusion", [Table("confusion", title, header, shares, shaded=True)])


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
            ),
            Table(
                "corruptions",
                f"{title} by corruption",
                header,
                [[name, *row] for name, row in scores.items()],
                shaded=True,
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
