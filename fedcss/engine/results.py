"""The public files of a run folder, written from its journal."""

import platform
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np

from fedcss.core.labels import ALL
from fedcss.core.machine import cpu_count, gpu_count
from fedcss.core.payloads import Arrays, added, under
from fedcss.core.version import VERSION
from fedcss.device import arithmetic, versions
from fedcss.engine.plan import Plan, privacy_terms, strategy_of
from fedcss.metrics.calibration import PLAIN, TEMPERATURES, best_temperature, calibration_error
from fedcss.metrics.history import Score, score_step
from fedcss.metrics.per_image import SHIPPED_METRICS, metrics_of
from fedcss.metrics.sums import CONFUSION, PREFIXES, Sums
from fedcss.metrics.table import Known, final_scores, score_table
from fedcss.metrics.titles import Description
from fedcss.scenario.timeline import Step
from fedcss.store.files import write_csv
from fedcss.store.journal import Absence, Entry, Message, Release, Spending, Withholding
from fedcss.store.run_folder import RunFolder
from fedcss.store.sums import read_sums, write_scores, write_sums

TOTALS = ("reliability", "corrupted")
"""What is kept only as a sum over the sites that are not external."""

CONFUSION_COLUMNS = ("step", "site", "part", "class", "predicted", "count")


def write_arrivals(plan: Plan, folder: RunFolder) -> None:
    """Counts of training images are left blank where they are unknown, or must be noisy."""
    counted = bool(plan.client_data) and not plan.scenario.privacy.dp
    rows = []
    for step, (name, site) in product(plan.steps, plan.sites.items()):
        labels = [c for one in site.arrivals if one.step == step.index for c in one.classes]
        view = plan.arriving(name, step) if counted else None
        counts = Counter(c for example in (view.examples if view else ()) for c in example.classes)
        rows += [(step.index, name, c, counts[c] if counted else "") for c in dict.fromkeys(labels)]
        if site.present(step.index) and not labels:
            rows.append((step.index, name, "", ""))
    write_csv(folder.table("arrivals"), ("step", "site", "class", "images"), rows)


def record_scores(
    plan: Plan, folder: RunFolder, step: Step, uploads: Iterable[tuple[str, Arrays]], entry: Entry
) -> None:
    """Keep what each site has reported at the end of a step, in the entry and in a file."""
    totals: Arrays = {}
    for site, upload in uploads:
        arrays = {name: array.numpy() for name, array in upload.items()}
        sums = {part: {CONFUSION: arrays[part]} | under(f"{part}/", arrays) for part in PREFIXES}
        write_sums(folder.sums(step.index, site), sums)
        entry.confusions[site] = {part: arrays[part].tolist() for part in PREFIXES}
        if site not in plan.external:
            totals = added([totals, {name: upload[name] for name in TOTALS if name in upload}])
    entry.totals = {name: array.tolist() for name, array in totals.items()}


def write_tables(
    plan: Plan, folder: RunFolder, entries: Sequence[Entry], known: Known | None = None
) -> list[Score]:
    """Write every table of the stages so far, and return the rows of `metrics.csv`."""
    write_scores(folder.table("metrics"), scores := _scores(plan, folder, entries, known))
    write_csv(folder.table("confusion"), CONFUSION_COLUMNS, _cells(plan, entries))
    write_csv(folder.table("messages"), Message._fields, [m for e in entries for m in e.messages])
    write_csv(folder.table("absences"), Absence._fields, [a for e in entries for a in e.absences])
    write_csv(folder.table("releases"), Release._fields, [r for e in entries for r in e.releases])
    write_csv(
        folder.table("withheld"), Withholding._fields, [w for e in entries for w in e.withheld]
    )
    if plan.scenario.privacy.dp:
        write_csv(
            folder.table("ledger"), Spending._fields, [s for e in entries for s in e.spending]
        )
    if plan.scenario.evaluation.every:
        header = ("step", "round", "site", "class", "metric", "value")
        write_csv(folder.table("rounds"), header, _by_round(plan, entries))
    if entries and "corrupted" in entries[-1].totals:
        conditions = ("corruption", "severity", "metric", "value")
        write_csv(folder.table("robustness"), conditions, _robustness(plan, entries[-1]))
    return scores


def outcome(plan: Plan, entries: Sequence[Entry], scores: Sequence[Score]) -> dict[str, Any]:
    """The final scores, what privacy was spent, and where the time went."""
    extras: dict[str, Any] = {}
    if own := [metric for metric in metrics_of(plan.scenario) if metric.key not in SHIPPED_METRICS]:
        extras["metrics"] = {metric.key: Description.of(metric)._asdict() for metric in own}
    if tables := entries[-1].totals.get("reliability"):
        extras["temperature"] = TEMPERATURES[best_temperature(np.array(tables[1]))]
    if terms := privacy_terms(plan.scenario, plan.steps):
        spent = {one.site: one.epsilon for entry in entries for one in entry.spending}
        extras["privacy"] = {
            "unit": terms.dp.unit,
            "delta": terms.dp.delta,
            "noise_multiplier": terms.noise_multiplier,
            "sample_rate": terms.sample_rate,
            "epsilon": dict.fromkeys(plan.sites, 0.0) | spent,
        }
        at_sites = {n: privacy_terms(plan.scenario.at_site(n), plan.steps) for n in plan.sites}
        if other := {n: t.noise_multiplier for n, t in at_sites.items() if t and t != terms}:
            extras["privacy"]["site_noise_multipliers"] = other
    seconds: Counter[str] = Counter()
    for entry in entries:
        seconds.update(entry.seconds)
    phases = {phase: round(spent, 2) for phase, spent in seconds.items()}
    return {
        **final_scores(scores, plan.steps[-1].index),
        **extras,
        "seconds": phases | {"total": round(seconds.total(), 2)},
    }


def environment() -> dict[str, Any]:
    software = {name: version(name) for name in ("flwr", "ray", "numpy")} | versions()
    hardware = {key: value for key, value in arithmetic().items() if key not in software}
    machine = {"platform": platform.platform(), "cpus": cpu_count(), "gpus": gpu_count()}
    return {
        "versions": {"fedcss": VERSION, "python": platform.python_version(), **software},
        "hardware": machine | hardware,
    }


def _scores(
    plan: Plan, folder: RunFolder, entries: Sequence[Entry], known: Known | None
) -> list[Score]:
    closed = [entry for entry in entries if entry.confusions]

    def sums_of(step: Step, site: str) -> dict[str, Sums]:
        """A step that an early version has scored has only the journal's confusion matrices."""
        if (path := folder.sums(step.index, site)).exists():
            return read_sums(path)
        parts = closed[step.index].confusions[site]
        return {part: {CONFUSION: np.array(parts[part])} for part in PREFIXES}

    task, groups = plan.scenario.task, plan.scenario.evaluation.groups
    sites = plan.scored
    if closed and strategy_of(plan.scenario).pooled:  # An early version scored it at one site.
        sites = tuple(closed[0].confusions)
    steps = plan.steps[: len(closed)]
    scores = score_table(task, steps, sites, sums_of, groups, plan.external, known)
    return sorted([*scores, *_calibration(closed)], key=lambda score: score.step)


def _calibration(closed: Sequence[Entry]) -> Iterator[Score]:
    for step, entry in enumerate(closed):
        tables = dict(zip(PREFIXES, np.array(entry.totals.get("reliability", ())), strict=False))
        for part, table in tables.items():
            positions = {"": best_temperature(tables["validation"]), "raw_": PLAIN}
            for kind, position in positions.items() if table.any() else ():
                metric = f"{PREFIXES[part]}{kind}calibration_error"
                yield Score(step, ALL, ALL, metric, calibration_error(table, position))


def _by_round(plan: Plan, entries: Sequence[Entry]) -> Iterator[tuple[object, ...]]:
    task, groups = plan.scenario.task, plan.scenario.evaluation.groups
    for found in (entry.validations for entry in entries if entry.validations):
        step, confusions = plan.steps[found[0].step], {one.site: one.confusion for one in found}
        for site, confusion in ({ALL: np.sum([*confusions.values()], 0)} | confusions).items():
            for s in score_step(task, step, site, {CONFUSION: np.array(confusion)}, groups):
                yield s.step, found[0].round, site, s.label, f"validation_{s.metric}", s.value


def _robustness(plan: Plan, entry: Entry) -> Iterator[tuple[object, ...]]:
    """Severity 0 is the clean test set."""
    task, step = plan.scenario.task, plan.steps[-1]
    conditions = [("none", 0), *plan.scenario.evaluation.conditions]
    clean = [parts["test"] for site, parts in entry.confusions.items() if site not in plan.external]
    confusions = [np.sum(clean, axis=0), *np.array(entry.totals["corrupted"])]
    for condition, confusion in zip(conditions, confusions, strict=True):
        scores = score_step(task, step, ALL, {CONFUSION: confusion}, {})
        yield from ((*condition, s.metric, s.value) for s in scores if s.label == ALL)


def _cells(plan: Plan, entries: Sequence[Entry]) -> Iterator[tuple[object, ...]]:
    closed = [entry for entry in entries if entry.confusions]
    for step, entry in zip(plan.steps, closed, strict=False):
        for site, parts in entry.confusions.items():
            for part in PREFIXES:
                yield from confusion_cells(step, site, part, parts[part])


def confusion_cells(
    step: Step, site: str, part: str, confusion: Sequence[Sequence[int]]
) -> Iterator[tuple[object, ...]]:
    """Yield the rows of `confusion.csv` for one matrix. Its last column means no answer."""
    for label, row in zip(step.classes, confusion, strict=True):
        for guess, count in zip((*step.classes, ""), row, strict=True):
            if count:
                yield step.index, site, part, label, guess, count
