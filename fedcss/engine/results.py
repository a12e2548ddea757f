"""The public files of a run folder, written from its journal."""

import platform
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from fedcss.core.labels import ALL
from fedcss.core.machine import cpu_count, gpu_count
from fedcss.core.version import VERSION
from fedcss.engine.plan import Plan
from fedcss.learning.device import arithmetic, versions
from fedcss.metrics.history import score_history
from fedcss.store.files import write_csv
from fedcss.store.journal import Absence, Entry, Message
from fedcss.store.run_folder import RunFolder

PREFIXES = {"test": "", "validation": "validation_"}


def write_tables(plan: Plan, folder: RunFolder, entries: Sequence[Entry]) -> None:
    metrics = (
        (score.step, site, score.label, prefix + score.metric, score.value)
        for site in (ALL, *plan.sites)
        for part, prefix in PREFIXES.items()
        for score in score_history(plan.scenario.task, plan.steps, _history(entries, site, part))
    )
    by_step = sorted(metrics, key=lambda row: row[0])
    write_csv(folder.table("metrics"), ("step", "site", "class", "metric", "value"), by_step)
    columns = ("step", "site", "part", "class", "predicted", "count")
    write_csv(folder.table("confusion"), columns, _cells(plan, entries))
    write_csv(folder.table("messages"), Message._fields, [m for e in entries for m in e.messages])
    write_csv(folder.table("absences"), Absence._fields, [a for e in entries for a in e.absences])


def outcome(plan: Plan, entries: Sequence[Entry]) -> dict[str, Any]:
    """The final scores, and where the time went."""

    def final(part: str) -> dict[str, float]:
        scores = score_history(plan.scenario.task, plan.steps, _history(entries, ALL, part))
        last = plan.steps[-1].index
        return {s.metric: s.value for s in scores if s.step == last and s.label == ALL}

    seconds: Counter[str] = Counter()
    for entry in entries:
        seconds.update(entry.seconds)
    phases = {phase: round(spent, 2) for phase, spent in seconds.items()}
    return {
        "final": final("test"),
        "validation": final("validation"),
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


def _history(entries: Sequence[Entry], site: str, part: str) -> list[Any]:
    """One confusion matrix for each finished step, of one site or of all."""
    return [
        np.sum([parts[part] for parts in confusions.values()], axis=0)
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
