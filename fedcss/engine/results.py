"""The public files of a run folder, written from its journal."""

import platform
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np

from fedcss.core.labels import ALL
from fedcss.core.machine import cpu_count, gpu_count
from fedcss.core.version import VERSION
from fedcss.device import arithmetic, versions
from fedcss.engine.plan import Plan, privacy_terms
from fedcss.metrics.calibration import PLAIN, TEMPERATURES, best_temperature, calibration_error
from fedcss.metrics.history import Score, score_history
from fedcss.store.files import write_csv
from fedcss.store.journal import Absence, Entry, Message, Release, Spending, Withholding
from fedcss.store.run_folder import RunFolder

PREFIXES = {"test": "", "validation": "validation_"}


def write_arrivals(plan: Plan, folder: RunFolder) -> None:
    """Counts of training images are left blank where they are unknown, or must be noisy."""
    counted = bool(plan.holdings) and not plan.scenario.privacy.dp
    rows = []
    for step, (name, site) in product(plan.steps, plan.sites.items()):
        labels = [c for one in site.arrivals if one.step == step.index for c in one.classes]
        view = plan.arriving(name, step) if counted else None
        counts = Counter(c for example in (view.examples if view else ()) for c in example.classes)
        rows += [(step.index, name, c, counts[c] if counted else "") for c in dict.fromkeys(labels)]
        if site.present(step.index) and not labels:
            rows.append((step.index, name, "", ""))
    write_csv(folder.table("arrivals"), ("step", "site", "class", "images"), rows)


def write_tables(plan: Plan, folder: RunFolder, entries: Sequence[Entry]) -> None:
    metrics = (
        (score.step, site, score.label, prefix + score.metric, score.value)
        for site in (ALL, *plan.scored)
        for part, prefix in PREFIXES.items()
        for score in _scores(plan, entries, site, part)
    )
    by_step = sorted(metrics, key=lambda row: row[0])
    write_csv(folder.table("metrics"), ("step", "site", "class", "metric", "value"), by_step)
    columns = ("step", "site", "part", "class", "predicted", "count")
    write_csv(folder.table("confusion"), columns, _cells(plan, entries))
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


def outcome(plan: Plan, entries: Sequence[Entry]) -> dict[str, Any]:
    """The final scores, what privacy was spent, and where the time went."""

    def final(part: str) -> dict[str, float]:
        scores, last = _scores(plan, entries, ALL, part), plan.steps[-1].index
        return {s.metric: s.value for s in scores if s.step == last and s.label == ALL}

    extras: dict[str, Any] = {}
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
        own = {name: privacy_terms(plan.scenario.at_site(name), plan.steps) for name in plan.sites}
        if other := {n: t.noise_multiplier for n, t in own.items() if t and t != terms}:
            extras["privacy"]["site_noise_multipliers"] = other
    seconds: Counter[str] = Counter()
    for entry in entries:
        seconds.update(entry.seconds)
    phases = {phase: round(spent, 2) for phase, spent in seconds.items()}
    return {
        "final": final("test"),
        "validation": final("validation"),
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


def _scores(plan: Plan, entries: Sequence[Entry], site: str, part: str) -> Iterator[Score]:
    scenario = plan.scenario
    yield from score_history(
        scenario.task, plan.steps, _history(plan, entries, site, part), scenario.evaluation.groups
    )
    for step, entry in enumerate(entry for entry in entries if entry.confusions and site == ALL):
        if "reliability" in entry.totals:
            tables = dict(zip(PREFIXES, np.array(entry.totals["reliability"]), strict=True))
            positions = {"": best_temperature(tables["validation"]), "raw_": PLAIN}
            for prefix, position in positions.items() if tables[part].any() else ():
                yield Score(
                    step,
                    ALL,
                    f"{prefix}calibration_error",
                    calibration_error(tables[part], position),
                )


def _by_round(plan: Plan, entries: Sequence[Entry]) -> Iterator[tuple[object, ...]]:
    task, groups = plan.scenario.task, plan.scenario.evaluation.groups
    for found in (entry.validations for entry in entries if entry.validations):
        step, confusions = plan.steps[found[0].step], {one.site: one.confusion for one in found}
        for site, confusion in ({ALL: np.sum([*confusions.values()], 0)} | confusions).items():
            for s in score_history(task, [step], [np.array(confusion)], groups):
                yield s.step, found[0].round, site, s.label, f"validation_{s.metric}", s.value


def _robustness(plan: Plan, entry: Entry) -> Iterator[tuple[object, ...]]:
    """Severity 0 is the clean test set."""
    task, step = plan.scenario.task, plan.steps[-1]
    conditions = [("none", 0), *plan.scenario.evaluation.conditions]
    confusions = [*_history(plan, [entry], ALL, "test"), *np.array(entry.totals["corrupted"])]
    for condition, confusion in zip(conditions, confusions, strict=True):
        scores = score_history(task, [step], [confusion])
        yield from ((*condition, s.metric, s.value) for s in scores if s.label == ALL)


def _history(plan: Plan, entries: Sequence[Entry], site: str, part: str) -> list[Any]:
    """One confusion matrix for each finished step, of one site or of all."""
    return [
        np.sum([parts[part] for at, parts in confusions.items() if at not in plan.external], axis=0)
        if site == ALL
        else np.array(confusions[site][part])
        for confusions in (entry.confusions for entry in entries if entry.confusions)
    ]


def _cells(plan: Plan, entries: Sequence[Entry]) -> Iterator[tuple[object, ...]]:
    closed = [entry for entry in entries if entry.confusions]
    for step, entry in zip(plan.steps, closed, strict=False):
        for site, parts in entry.confusions.items():
            for part in PREFIXES:
                for label, row in zip(step.classes, parts[part], strict=True):
                    for guess, count in zip((*step.classes, ""), row, strict=True):
                        if count:
                            yield step.index, site, part, label, guess, count
