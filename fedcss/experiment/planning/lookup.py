"""Everything that a scenario can pick by name."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import get_args

import fedcss.strategies
from fedcss.aggregators.class_aware import ClassAware
from fedcss.aggregators.fedadam import FedAdam
from fedcss.aggregators.fedavg import FedAvg
from fedcss.aggregators.fedavgm import FedAvgM
from fedcss.aggregators.fedbn import FedBN
from fedcss.aggregators.fedprox import FedProx
from fedcss.aggregators.median import Median
from fedcss.aggregators.trimmed_mean import TrimmedMean
from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.data.edd2020 import EDD2020
from fedcss.data.endovis import EndoVis
from fedcss.data.folders import Folders
from fedcss.data.ham10000 import HAM10000
from fedcss.data.isic import ISIC2018, FedISIC2019
from fedcss.data.manifest import Manifest
from fedcss.data.sd198 import SD198
from fedcss.data.source import Source
from fedcss.data.synthetic import Synthetic
from fedcss.experiment.planning import plugins
from fedcss.method.protocol import Strategy
from fedcss.replay.exemplars import Exemplars
from fedcss.replay.gpnn import GPNN
from fedcss.replay.sindiffusion import SinDiffusion
from fedcss.replay.singan import SinGAN
from fedcss.scenario.document import read_document
from fedcss.scenario.options import Context, Options

DATA_FORMATS: dict[str, type[Source]] = {
    "manifest": Manifest,
    "folders": Folders,
    "edd2020": EDD2020,
    "endovis": EndoVis,
    "ham10000": HAM10000,
    "isic2018": ISIC2018,
    "fed-isic2019": FedISIC2019,
    "sd198": SD198,
    "synthetic": Synthetic,
}
AGGREGATORS: dict[str, type[Options]] = {
    "class_aware": ClassAware,
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "fedavgm": FedAvgM,
    "fedadam": FedAdam,
    "fedbn": FedBN,
    "median": Median,
    "trimmed_mean": TrimmedMean,
}
GENERATORS: dict[str, type[Options]] = {
    "singan": SinGAN,
    "gpnn": GPNN,
    "sindiffusion": SinDiffusion,
    "exemplars": Exemplars,
}


@cache
def strategies() -> list[tuple[str, type[Strategy]]]:
    """Those in `strategies/`, under the names of their files, and then other packages'."""
    found = [
        (entry.name, member)
        for entry in pkgutil.iter_modules(fedcss.strategies.__path__)
        for member in plugins.defined_in(importlib.import_module(f"fedcss.strategies.{entry.name}"))
    ]
    for name, member in plugins.installed():
        if any(name == taken and member.task == other.task for taken, other in found):
            raise InputError(
                f"the plug-in {member.__module__} takes the name '{name}' a second time"
            )
        found.append((name, member))
    return found


def context(folder: Path = Path(), typed: frozenset[str] = frozenset()) -> Context:
    """For a scenario that the user has asked to run, and whose Python file may thus be run too."""
    return Context(choices, folder, typed, plugins.from_file)


def choices(family: str, task: str | None) -> Mapping[str, type[Options]]:
    """The members of a family that suit a task, or all of them if the task is not known."""
    if family == "strategy":
        return {name: one for name, one in strategies() if task in (None, one.task)}
    if family == "data format":
        return {name: one for name, one in DATA_FORMATS.items() if task in (None, *one.tasks)}
    return AGGREGATORS if family == "aggregator" else GENERATORS


def shipped_scenarios() -> dict[str, Path]:
    paths = Path(str(files("fedcss.scenarios"))).glob("*.yaml")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def descriptions() -> Iterator[tuple[str, str, str, str]]:
    """The family, name, task and description of all that is on offer."""
    for name, path in sorted(
        shipped_scenarios().items(), key=lambda one: "sweep" in read_document(one[1])
    ):
        document = ancestor = read_document(path)
        while "task" not in ancestor:
            ancestor = read_document(path.with_stem(ancestor["extends"]))
        yield (
            "sweep" if "sweep" in document else "scenario",
            name,
            ancestor["task"],
            document["description"],
        )
    for name, strategy in sorted(strategies(), key=lambda pair: pair[1].task, reverse=True):
        yield "strategy", name, strategy.task, (strategy.__doc__ or name).splitlines()[0]
    for family in ("data format", "generator", "aggregator"):
        by_task = {task: choices(family, task) for task in get_args(Task)}
        for name, member in choices(family, None).items():
            tasks = [task for task, members in by_task.items() if name in members]
            task = tasks[0] if len(tasks) == 1 else ""
            yield family, name, task, (member.__doc__ or "").splitlines()[0]
