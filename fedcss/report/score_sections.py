"""The scores of one run: by step, by class, by round and by site."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fedcss.core.labels import ALL, NEW, OLD
from fedcss.report.blocks import Block, Line, Plot, Section, Table
from fedcss.report.cells import Cell, Number, listing, measured
from fedcss.report.curves import Curves, by_round, by_step
from fedcss.report.notes import (
    class_notes,
    external,
    external_notes,
    fold_notes,
    grouping_notes,
    heading,
    together,
    units_note,
)
from fedcss.report.result import Result
from fedcss.report.traffic import Traffic

MOST_LINES = 12
BY_CLASS = {
    "segmentation": (
        (
            "overlap",
            "Overlap after the last step",
            ("iou", "dice", "image_iou", "image_dice"),
            "IoU and Dice pool all pixels, so large lesions weigh more. A per-image score is the "
            "mean over the images that show the class.",
        ),
        (
            "boundaries",
            "Boundaries and detection after the last step",
            ("hd95", "nsd", "miss_rate", "false_alarm_rate"),
            "False alarms are counted on the images without the class, and the others on those "
            "with it.",
        ),
    ),
    "classification": (
        (
            "classes",
            "Each class against the rest, after the last step",
            ("recall", "specificity", "f1", "auroc", "average_precision"),
            "",
        ),
    ),
}
"""For each task, its tables with a row for each class: the name, title, metrics and a note."""
MEANS = {"iou": "miou_foreground", "recall": "mean_class_recall"}
"""The metrics whose mean over the classes has another name."""


def final_score(result: Result, label: str, metric: str, site: str = ALL) -> Number | None:
    """Return a score after the last step, with its interval if it has one."""
    value = result.score(label, metric, site=site)
    return None if value is None else measured(value, result.interval(label, metric, site=site))


def scores_by_step(result: Result) -> Table:
    """Tabulate the test scores of each class after each step, and then their means."""
    headline, groups = result.headline, result.setting("evaluation.groups") or {}
    over_time = (("forgetting", OLD), ("backward_transfer", ALL), ("average_incremental", ALL))
    lines = [
        *((name, name, result.per_class) for name in result.summary["classes"]),
        *((name, name, headline) for name in groups),
        ("Old classes", OLD, headline),
        ("New classes", NEW, headline),
        *(
            (result.describe(metric).title, label, metric)
            for metric, label in over_time
            if len(result.steps) > 1 and result.score(label, metric) is not None
        ),
        (result.describe(headline).title, ALL, headline),
    ]
    rows = [
        [title, *(result.score(label, metric, step) for step in result.steps)]
        for title, label, metric in lines
    ]
    title = f"{result.describe(result.per_class).title} after each step, in per cent"
    header = ["class", *(f"step {step}" for step in result.steps)]
    notes = [*fold_notes([result]), *grouping_notes([result]), *class_notes(result)]
    return Table("scores-by-step", title, header, rows, shaded=True, notes=notes)


def main_scores(result: Result) -> Table:
    """Tabulate the main metrics with their intervals, for all sites and each external one."""
    places = {ALL: together(result.external)} | {site: external(site) for site in result.external}
    known = {metric for *_, metric in result.scores} | {result.headline}
    metrics = [metric for metric in result.main_metrics if metric in known]
    rows = [
        [title, *(final_score(result, ALL, metric, site) for metric in metrics)]
        for site, title in places.items()
    ]
    header = ["tested at", *(heading(result, metric) for metric in metrics)]
    notes = [units_note(result, metrics), *external_notes(result)]
    return Table("final", "After the last step", header, rows, notes=notes)


def steps_section(result: Result) -> Section:
    """Lay out the scores of all sites together."""
    later, notes = result.steps[1:], grouping_notes([result])
    blocks: list[Block] = []
    if later and (lines := _class_lines(result, by_step(result))):
        axes = ("step", "per cent")
        blocks.append(Plot("scores", "Scores as classes arrive", axes, lines, notes=notes))
    blocks += [scores_by_step(result), *_class_tables(result, ALL, "")]
    usual = (metric for _, _, metrics, _ in BY_CLASS[result.summary["task"]] for metric in metrics)
    known = {metric for *_, metric in result.scores}
    if absent := [result.describe(metric).title for metric in usual if metric not in known]:
        blocks.append(
            f"Absent from this folder: {listing(absent)}. Earlier versions did not compute every "
            "score, and a bundle hides those that rest on few patients."
        )
    rows = [
        [name, *(result.score(name, "forgetting", step) for step in later)]
        for name in result.summary["classes"]
    ]
    if rows := [row for row in rows if any(cell is not None for cell in row[1:])]:
        title = "Forgetting: the best score at an earlier step, minus the present one"
        header = ["class", *(f"step {step}" for step in later)]
        blocks.append(Table("forgetting", title, header, rows, notes=notes))
    return Section("Scores", blocks)


def external_section(result: Result) -> Iterator[Section]:
    """Yield the scores at the hospitals that took no part, if there are any."""
    blocks: list[Block] = ["These sites took no part, and are in no other score on this page."]
    blocks.append(main_scores(result))
    for number, site in enumerate(result.external, 1):
        blocks += _class_tables(result, site, f"external-{number}-")
    if result.external:
        yield Section("External sites", blocks)


def rounds_section(result: Result) -> Iterator[Section]:
    """Yield the validation curves, if the run scored within its steps."""
    if lines := _class_lines(result, by_round(result)):
        title, axes = "Validation scores during training", ("rounds in all", "per cent")
        yield Section(
            "Rounds", [Plot("rounds", title, axes, lines, notes=grouping_notes([result]))]
        )


def sites_section(result: Result) -> Section:
    """Sites are compared without the background, which is easy everywhere."""
    classes, notes = result.lesions, grouping_notes([result])
    metric = result.site_metrics[0]
    sites = [s for s in dict.fromkeys(key[1] for key in result.scores) if s not in result.external]
    by_class: list[list[Cell]] = []
    means: list[list[Cell]] = []
    for site in sites:
        own = {name: result.score(name, result.per_class, site=site) for name in classes}
        by_class.append([site, *own.values()])
        history = [result.score(ALL, metric, step, site) for step in result.steps]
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
            *_spread_over_sites(result, sites),
            Table(
                "sites-by-class",
                f"{result.describe(result.per_class).title} at each site, after the last step",
                ["site", *classes],
                by_class,
                shaded=True,
                notes=notes,
            ),
            Table(
                "sites-by-step",
                f"{result.describe(metric).title} at each site, after each step",
                ["site", *steps, "all sites, on the same classes", "classes"],
                means,
                shaded=True,
                notes=[unlike, *notes],
            ),
        ],
    )


def _spread_over_sites(result: Result, sites: Sequence[str]) -> Iterator[Table]:
    metrics = [m for m in result.site_metrics if result.score(ALL, f"site_spread_{m}") is not None]
    rows: list[list[Cell]] = [
        [site, *(final_score(result, ALL, metric, site) for metric in metrics)] for site in sites
    ]
    for title, prefix in (("Worst site", "worst_site_"), ("SD over sites", "site_spread_")):
        rows.append([title, *(result.score(ALL, prefix + metric) for metric in metrics)])
    if metrics:
        header = ["site", *(heading(result, metric) for metric in metrics)]
        title = "On each site's own test images, after the last step"
        yield Table("sites", title, header, rows, notes=grouping_notes([result]))


def _class_tables(result: Result, site: str, prefix: str) -> Iterator[Table]:
    """Yield the final scores of each class. A table that would only repeat another is left out."""
    classes, task = result.lesions, result.summary["task"]
    tables = [*BY_CLASS[task]]
    shipped = {metric for _, _, metrics, _ in tables for metric in metrics}
    own = tuple(key for key in result.summary.get("metrics") or () if key not in shipped)
    withheld = {name for *_, name in Traffic(result).withheld_classes}
    for name, title, wanted, note in (*tables, ("own-metrics", "Further metrics", own, "")):
        metrics = [m for m in wanted if any(final_score(result, c, m, site) for c in classes)]
        if not metrics or (site == ALL and metrics == [result.per_class]):
            continue
        rows = [
            [f"{c} †" if c in withheld else c, *(final_score(result, c, m, site) for m in metrics)]
            for c in classes
        ]
        if len(classes) > 1:
            rows.append(
                ["Mean", *(final_score(result, ALL, MEANS.get(m, m), site) for m in metrics)]
            )
        notes = [units_note(result, metrics), note if site == ALL else ""]
        if withheld:
            notes.append("† Withheld for privacy at one site or more, and scored all the same.")
        yield Table(
            prefix + name,
            title if site == ALL else f"{title}, at {site}",
            ["class", *(heading(result, metric) for metric in metrics)],
            rows,
            notes=[*notes, *grouping_notes([result])],
        )


def _on_the_same_classes(result: Result, classes: list[str]) -> list[Cell]:
    """Return the final mean of all sites together over some classes, and how many these are."""
    scores = [s for name in classes if (s := result.score(name, result.per_class)) is not None]
    return [fmean(scores), len(scores)] if 0 < len(scores) == len(classes) else [None, None]


def _class_lines(result: Result, curves: Curves) -> list[Line]:
    classes, mean = result.summary["classes"], result.describe(result.headline).title
    titles = {ALL: mean} | {c: c for c in classes if len(classes) <= MOST_LINES}
    return [
        Line(title, list(curves[label]), list(curves[label].values()), leading=label == ALL)
        for label, title in titles.items()
        if curves[label]
    ]
