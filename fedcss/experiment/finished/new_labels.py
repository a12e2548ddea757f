"""The labelled data that a user asks `evaluate` about, under the classes of a finished run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL, BACKGROUND, Task
from fedcss.data.combined import combine
from fedcss.data.renaming import Renaming, misfits, new_name
from fedcss.data.selection import claims
from fedcss.data.source import Item, Source
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.planning.data_catalog import DataCatalog
from fedcss.experiment.planning.external import unknown_classes
from fedcss.experiment.planning.found_data import find_data
from fedcss.experiment.planning.lookup import shipped_scenarios
from fedcss.experiment.planning.overlap import Collection
from fedcss.experiment.planning.plans import Reference, describe, scenario_of
from fedcss.experiment.planning.sources import as_named, sources_of, users_of
from fedcss.scenario.options import problems_of
from fedcss.scenario.schema import Site


@dataclass(frozen=True)
class LabelledData:
    """New images, read as their own format says and named as the run names its classes."""

    name: str
    images: Collection
    sites: Mapping[str, Sequence[Item]]
    """The same images by site. Those that the data place at no one site go under `name`."""
    renamed: Mapping[str, str]
    """The run's name for each class that the data call otherwise."""
    remarks: Sequence[str]


@dataclass(frozen=True)
class _Given:
    name: str
    task: Task
    sources: Mapping[str, Source]
    """By origin."""
    sites: Mapping[str, Site]
    unnamed_classes: Sequence[str] = ()


def labelled_data(
    data: Reference, run: StoredRun, rename: Renaming, catalog: DataCatalog
) -> LabelledData:
    """Read a folder or manifest that `init` understands, or all the images of a scenario."""
    given = _of_folder(data) if isinstance(data, Path) and _is_data(data) else _of_scenario(data)
    task, classes, remarks = run.scenario.task, run.summary["classes"], list[str]()
    if given.task != task:
        raise InputError(f"{given.name}: holds data for {given.task}, but the run is of {task}")
    surveys = catalog.surveys_of(task, given.sources)
    listed = {o: {c for item in surveys[o].items for c in item.classes} for o in surveys}
    shown = {new_name(given.sources[o].rename, name) for o in listed for name in listed[o]}
    if problems := [f"--rename: {cause}" for cause in misfits(rename, sorted(shown))]:
        raise InputError(*problems)
    lesions = [name for name in classes if name != BACKGROUND]
    if not rename and len(shown) == len(lesions) == 1 and shown == {*given.unnamed_classes}:
        rename = dict.fromkeys(shown, lesions[0])
        remarks.append(f"the masks mark one class, which is taken to be {lesions[0]}")

    sources, renamed = dict[str, Source](), dict[str, str]()
    sites = defaultdict[str, list[Item]](list)
    for origin, source in given.sources.items():
        names = {
            old: new_name(rename, new_name(source.rename, old)) for old in sorted(listed[origin])
        }
        changed = {old: new for old, new in names.items() if old != new}
        keys = {"rename": changed, "image_size": run.scenario.data.image_size}
        sources[origin] = source.model_copy(update=keys)
        items, spellings = as_named(surveys[origin], sources[origin], task, classes)
        for site, some in _by_site(items, users_of(given.sites, origin), given.name).items():
            sites[site] += some
        renamed |= changed
        remarks += spellings
    if not (items := [item for some in sites.values() for item in some]):
        raise InputError(f"{given.name}: no site holds an image")
    try:
        remarks += unknown_classes(items, classes, given.name, "--rename '{old}={new}'")
    except ValueError as error:
        raise InputError(str(error)) from None
    reader = combine(next(iter(sources.values())), sources)
    return LabelledData(given.name, Collection(items, reader, surveys), sites, renamed, remarks)


def _is_data(path: Path) -> bool:
    """A shipped name means that scenario, unless a folder has the name."""
    if path.exists():
        return path.is_dir() or path.suffix.lower() not in (".yaml", ".yml")
    if str(path) not in shipped_scenarios():
        raise InputError(f"{path}: there is no such folder, manifest or scenario")
    return False


def _of_folder(path: Path) -> _Given:
    found = find_data(path, {})
    if found.problems:
        advice = f"run `fedcss init {path}`, settle this in its scenario, and give that as --data"
        raise InputError(*found.problems, advice)
    column, names = found.site_column, found.by_site()
    sites = {name: Site(select={column: (name,)}) for name in names} if column else {}
    return _Given(found.name, found.layout.task, {"": found.source}, sites, found.unnamed_classes)


def _of_scenario(reference: Reference) -> _Given:
    scenario = scenario_of(reference)
    sites = scenario.named_sites
    return _Given(scenario.name, scenario.task, sources_of(scenario, sites), sites)


def _by_site(items: list[Item], sites: Mapping[str, Site], name: str) -> dict[str, list[Item]]:
    """Sites that share their images by chance are not told apart."""
    try:
        claimed = claims(items, sites) if sites else {(): items}
    except ValidationError as error:
        raise InputError(*(describe(name, *problem) for problem in problems_of(error))) from None
    held = defaultdict[str, list[Item]](list)
    for claimants, some in claimed.items():
        site = claimants[0] if len(claimants) == 1 else name
        held[f"{site} (site)" if site == ALL else site] += some
    return held
