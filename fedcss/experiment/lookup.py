"""Everything that a scenario can pick by name."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import get_args

import fedcss.strategies
from fedcss.core.labels import Task
from fedcss.data.edd2020 import EDD2020
from fedcss.data.ham10000 import HAM10000
from fedcss.data.source import Source
from fedcss.data.synthetic import Synthetic
from fedcss.method.aggregation import FedAvg
from fedcss.method.protocol import Strategy
from fedcss.method.replay.options import Exemplars, SinGAN
from fedcss.scenario.document import read_document
from fedcss.scenario.options import Options

DATA_FORMATS: dict[str, type[Source]] = {
    "edd2020": EDD2020,
    "ham10000": HAM10000,
    "synthetic": Synthetic,
}
AGGREGATORS: dict[str, type[Options]] = {"fedavg": FedAvg}
GENERATORS: dict[str, type[Options]] = {"singan": SinGAN, "exemplars": Exemplars}


@cache
def strategies() -> list[tuple[str, type[Strategy]]]:
    """Each strategy in `strategies/`, under the name of its file."""
    found = []
    for entry in pkgutil.iter_modules(fedcss.strategies.__path__):
        module = importlib.import_module(f"fedcss.strategies.{entry.name}")
        for _, member in inspect.getmembers(module, inspect.isclass):
            if issubclass(member, Strategy) and member.__module__ == module.__name__:
                found.append((entry.name, member))
    return found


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
    for name, path in shipped_scenarios().items():
        document = read_document(path)
        yield "scenario", name, document["task"], document["description"]
    for family in ("strategy", "data format", "generator", "aggregator"):
        by_task = {task: choices(family, task) for task in get_args(Task)}
        for name, member in choices(family, None).items():
            tasks = [task for task, members in by_task.items() if name in members]
            task = tasks[0] if len(tasks) == 1 else ""
            yield family, name, task, (member.__doc__ or "").splitlines()[0]
