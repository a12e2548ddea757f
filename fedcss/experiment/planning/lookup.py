"""The registry: every family that a scenario can pick from, and the shipped scenarios."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from importlib.resources import files
from pathlib import Path

import fedcss.strategies
from fedcss.aggregators.base import Aggregator
from fedcss.aggregators.class_aware import ClassAware
from fedcss.aggregators.fedadam import FedAdam
from fedcss.aggregators.fedavg import FedAvg
from fedcss.aggregators.fedavgm import FedAvgM
from fedcss.aggregators.fedbn import FedBN
from fedcss.aggregators.fedprox import FedProx
from fedcss.aggregators.flower import FlowerStrategy
from fedcss.aggregators.median import Median
from fedcss.aggregators.trimmed_mean import TrimmedMean
from fedcss.augmentations.base import Augmentation
from fedcss.augmentations.colour import Colour
from fedcss.augmentations.rotation import QuarterTurns, Rotation
from fedcss.augmentations.scale import Scale
from fedcss.augmentations.torchvision_transform import TorchvisionTransform
from fedcss.core.errors import InputError
from fedcss.data.edd2020 import EDD2020
from fedcss.data.endovis import EndoVis
from fedcss.data.folders import Folders
from fedcss.data.ham10000 import HAM10000
from fedcss.data.isic import ISIC2018, FedISIC2019
from fedcss.data.manifest import Manifest
from fedcss.data.sd198 import SD198
from fedcss.data.source import Source
from fedcss.data.synthetic import Synthetic
from fedcss.experiment.planning import loading
from fedcss.experiment.planning.family import Family, complete_classes, suiting, tasks_of
from fedcss.experiment.planning.plugins import from_library
from fedcss.method.protocol import Strategy
from fedcss.metrics.base import Metric
from fedcss.metrics.per_image import SHIPPED_METRICS
from fedcss.models.plugin import NetworkFactory, PlainModule
from fedcss.replay.exemplars import Exemplars
from fedcss.replay.generator import Replay
from fedcss.replay.gpnn import GPNN
from fedcss.replay.sindiffusion import SinDiffusion
from fedcss.replay.singan import SinGAN
from fedcss.scenario.document import read_document
from fedcss.scenario.options import Context, Options, unknown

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
AUGMENTATIONS: dict[str, type[Options]] = {
    "colour": Colour,
    "rotation": Rotation,
    "quarter_turns": QuarterTurns,
    "scale": Scale,
}
STRATEGIES = {
    name: complete_classes(importlib.import_module(f"fedcss.strategies.{name}"), Strategy)
    for _, name, _ in pkgutil.iter_modules(fedcss.strategies.__path__)
}
"""Each file or folder of `strategies/` holds one, for one task or for both."""
FAMILIES = {
    family.name: family
    for family in (
        Family("strategy", "strategies", Strategy, STRATEGIES),
        Family("data format", "readers", Source, DATA_FORMATS, key="format"),
        Family("generator", "generators", Replay, GENERATORS, key="generator"),
        Family("network", "networks", NetworkFactory, {}, wrapper=PlainModule),
        Family("aggregator", "aggregators", Aggregator, AGGREGATORS, wrapper=FlowerStrategy),
        Family(
            "augmentation",
            "augmentations",
            Augmentation,
            AUGMENTATIONS,
            wrapper=TorchvisionTransform,
        ),
        Family("metric", "metrics", Metric, SHIPPED_METRICS),
    )
}

Load = Callable[[Family, str, str | None, Context], type[Options]]
"""Returns the member that a file's name or a dotted path stands for, or raises a ValueError."""


def context(
    folder: Path = Path(), typed: frozenset[str] = frozenset(), load: Load | None = None
) -> Context:
    """Without `load`, this is for a scenario that the user has asked to run, with all its code."""
    return Context(partial(_find, load or _load), folder, typed)


def choices(family: str, task: str | None) -> dict[str, type[Options]]:
    """The shipped members of a family that suit a task, or all of them if it is not known."""
    return {name: one for name, one in FAMILIES[family].members() if suiting([one], task)}


def strategies() -> list[tuple[str, type[Strategy]]]:
    """List the shipped strategies of both tasks, with their names."""
    return [(name, one) for name, found in STRATEGIES.items() for one in found]


def _find(
    load: Load, family_name: str, name: object, task: str | None, context: Context
) -> tuple[str, type[Options]]:
    family, name = FAMILIES[family_name], str(name) if isinstance(name, Path) else name
    try:
        if inspect.isclass(name):
            return _named(family, "", loading.from_class(family, name, task))
        if member := _on_offer(family, str(name), task):
            return str(name), member
        if family.is_stock(str(name)):
            return str(name), from_library(family, loading.resolve(str(name)), task)
    except InputError as error:
        raise ValueError(str(error)) from None
    if not (isinstance(name, str) and loading.is_address(name)):
        known = [*choices(family_name, task), *sorted(_entry_points(family.plural).names)]
        if not known:
            raise ValueError(f"unknown {family_name} '{name}'; name a .py file or a dotted path")
        raise ValueError(unknown(family_name, name, known))
    return _named(family, name, load(family, name, task, context))


def _load(family: Family, name: str, task: str | None, context: Context) -> type[Options]:
    try:
        return loading.load(family, name, task, context)
    except InputError as error:
        raise ValueError(str(error)) from None


def _named(family: Family, given: str, member: type[Options]) -> tuple[str, type[Options]]:
    shipped = (name for name, one in family.members() if one is member)
    return next(shipped, None) or loading.full_name(given, member), member


def _on_offer(family: Family, name: str, task: str | None) -> type[Options] | None:
    """Look a name up among the shipped members, and among those of other packages."""
    found = suiting((one for known, one in family.members() if known == name), task)
    for point in _entry_points(family.plural).select(name=name):
        for member in suiting(_installed(family, point), task):
            if any(suiting(found, one) for one in tasks_of(member)):
                raise InputError(f"the plug-in {point.value} takes the name '{name}' a second time")
            found.append(member)
    return found[-1] if found else None


_all_entry_points = cache(entry_points)
"""Every installed package is read for these, so that is done once for all the families."""


def _entry_points(plural: str) -> EntryPoints:
    return _all_entry_points().select(group=f"fedcss.{plural}")


def _installed(family: Family, point: EntryPoint) -> list[type[Options]]:
    """An entry point names a class, or a module with one for each task."""
    target = loading.resolve(f"{point.module}:{point.attr or ''}")
    found = family.defined_in(target) if inspect.ismodule(target) else [target]
    return [from_library(family, one, None) for one in found]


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
    for family in FAMILIES.values():
        points = _entry_points(family.plural)
        installed = [(point.name, one) for point in points for one in _installed(family, point)]
        rows = [
            (family.name, name, _only_task(one), (one.__doc__ or name).strip().splitlines()[0])
            for name, one in (*family.members(), *installed)
        ]
        if not rows:
            yield family.name, "FILE.py", "", f"Your own class, derived from {family.bases}."
        yield from sorted(rows, key=lambda row: row[2] == "classification")


def _only_task(member: type[Options]) -> str:
    task, *others = tasks_of(member)
    return "" if others else task
