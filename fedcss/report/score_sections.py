"""The scores of one run: by step, by round and by site."""

from collections.abc import Iterator
from statistics import fmean

from fedcss.core.labels import ALL, BACKGROUND, NEW, OLD
from fedcss.report.blocks import TITLES, Cell, Line, Plot, Section, Table
from fedcss.report.curves import Curves, by_round, by_step
from fedcss.report.notes import class_notes, grouping_notes
from fedcss.report.result import Result

MOST_LINES = 12


def scores_by_step(result: Result) -> Table:
    """The test scores of each class after each step."""
    headline = result.headline
    groups = result.scenario.get("evaluation", {}).get("groups", {})
    lines = [
        *((name, name, result.per_class) for name in result.summary["classes"]),
        *((name, name, headline) for name in groups),
        ("old classes", OLD, headline),
        ("new classes", NEW, headline),
        ("forgetting", OLD, "forgetting"),
        (TITLES[headline], ALL, headline),
    ]
    rows = [
        [title, *(result.score(label, metric, step) for step in result.steps)]
        for title, label, metric in lines
    ]
    title = f"{TITLES.get(result.per_class, result.per_class.capitalize())} after each step"
    header = ["class", *(f"step {step}" for step in result.steps)]
    notes = [*grouping_notes([result]), *class_notes(result)]
    return Table("scores-by-step", title, header, rows, shaded=True, notes=notes)


def steps_section(result: Result) -> Section:
    later, notes = result.steps[1:], grouping_notes([result])
    blocks: list[Table | Plot | str] = []
    if lines := _class_lines(result, by_step(result)):
        axes = ("step", "per cent")
        blocks.append(Plot("scores", "Scores as classes arrive", axes, lines, notes=notes))
    blocks.append(scores_by_step(result))
    rows = [
        [name, *(result.score(name, "forgetting", step) for step in later)]
        for name in result.summary["classes"]
    ]
    if rows := [row for row in rows if any(cell is not None for cell in row[1:])]:
        title = "Forgetting: the best score at an earlier step, minus the present one"
        header = ["class", *(f"step {step}" for step in later)]
        blocks.append(Table("forgetting", title, header, rows, notes=notes))
    return Section("Scores", blocks)


def rounds_section(result: Result) -> Iterator[Section]:
    if lines := _class_lines(result, by_round(result)):
        title, axes = "Validation scores during training", ("rounds in all", "per cent")
        yield Section(
            "Rounds", [Plot("rounds", title, axes, lines, notes=grouping_notes([result]))]
        )


def sites_section(result: Result) -> Section:
    """Sites are compared without the background, which is easy everywhere."""
    scores, last, notes = result.scores, result.steps[-1], grouping_notes([result])
    classes = [name for name in result.summary["classes"] if name != BACKGROUND]
    metric = "miou_foreground" if result.headline == "miou" else result.headline
    by_class: list[list[Cell]] = []
    means: list[list[Cell]] = []
    for site in dict.fromkeys(site for _, site, *_ in scores):
        own = {name: scores.get((last, site, name, result.per_class)) for name in classes}
        by_class.append([site, *own.values()])
        history = [scores.get((step, site, ALL, metric)) for step in result.steps]
        tested = [name for name, score in own.items() if score is not None]
        peers = _on_the_same_classes(result, tested) if history[-1] is not None else [None, None]
        means.append([site, *history, *peers])
    steps = [f"step {step}" for step in result.steps]
    unlike = (
        "A site's mean covers only the classes that it has test images of. Compare its last score "
        "with that of all sites on the same classes."
    )
    return Section(
        "Sites",
        [
            Table(
                "sites-by-class",
                "On each site's own test images, after the last step",
                ["site", *classes],
                by_class,
                shaded=True,
                notes=notes,
            ),
            Table(
                "sites-by-step",
                f"Each site's {TITLES[metric]}",
                ["site", *steps, "all sites, on the same classes", "classes"],
                means,
                shaded=True,
                notes=[unlike, *notes],
            ),
        ],
    )


def _on_the_same_classes(result: Result, classes: list[str]) -> list[Cell]:
    """The final mean of all sites together over some classes, and how many these are."""
    scores = [s for name in classes if (s := result.score(name, result.per_class)) is not None]
    return [fmean(scores), len(scores)] if 0 < len(scores) == len(classes) else [None, None]


def _class_lines(result: Result, curves: Curves) -> list[Line]:
    classes = result.summary["classes"]
    titles = {ALL: TITLES[result.headline]} | {c: c for c in classes if len(classes) <= MOST_LINES}
    return [
        Line(title, list(curves[label]), list(curves[label].values()), leading=label == ALL)
        for label, title in titles.items()
        if curves[label]
    ]
