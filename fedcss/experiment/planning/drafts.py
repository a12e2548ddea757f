"""From what a user names to one document for each run: files, overrides, sweeps and run names."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.seeds import digest
from fedcss.experiment.planning.lookup import context, shipped_scenarios
from fedcss.experiment.planning.provenance import Provenance, leaves
from fedcss.scenario.document import (
    MOST_LEVELS,
    Document,
    as_document,
    read_document,
    spell,
    sweep_points,
    with_values,
)
from fedcss.scenario.options import Context, Options, unknown
from fedcss.scenario.schema import folds_in, with_site_data_completed
from fedcss.scenario.settings import MOST_FOLDS
from fedcss.store.run_folder import RunFolder

UNNAMED = "scenario"
"""The name of a scenario that is given as a dict without one."""
LONGEST_NAME = 160
"""In bytes."""
FOLD = "data.split.fold"
REPEAT = re.compile(rf"\+(?:[\w.]*seed|{re.escape(FOLD)})=\d+")
"""The parts of a run's name that tell it from the other runs of its series."""
PICKED = (
    ("strategy.replay", "generator", "generator", "singan"),
    ("strategy", "name", "strategy", "finetune"),
    ("aggregation", "name", "aggregator", "class_aware"),
)
"""Each group of keys in which one picks a method: that key, the family, and the member whose keys
the group may hold if it names none."""


@dataclass(frozen=True)
class Draft:
    """One run's keys, not yet validated."""

    origin: str
    """How messages refer to it."""
    document: Document
    context: Context
    provenance: Provenance = field(default_factory=Provenance)


def scenario_files(reference: str | Path) -> dict[str, Path]:
    """The files that a path or a shipped name stands for, by the name that messages give them."""
    path, shipped = Path(reference), shipped_scenarios()
    if path.is_file():
        return {str(path): path}
    if str(reference) in shipped:
        return {str(reference): shipped[str(reference)]}
    if not path.is_dir():
        raise InputError(f"{path}: no such file, and an {unknown('scenario', path, shipped)}")
    found = sorted(one for one in path.iterdir() if one.suffix.lower() in (".yaml", ".yml"))
    if not (visible := {str(one): one for one in found if not one.name.startswith(".")}):
        raise InputError(f"{path}: this folder holds no .yaml file")
    return visible


def extended_document(
    path: Path, descendants: tuple[Path, ...] = ()
) -> tuple[Document, Provenance]:
    """Read a file's keys, and set them like overrides on those of the scenario that it extends."""
    document = {"name": path.stem, **read_document(path)}
    if (name := document.pop("extends", None)) is None:
        # fedcss itself wrote a run's scenario.yaml, so no key in it is the user's choice.
        stored = RunFolder(path.parent).holds_scenario(path)
        return document, Provenance() if stored else Provenance().then(document)
    beside, shipped = path.parent / str(name), shipped_scenarios()
    parent = beside if beside.is_file() and beside.parent == path.parent else shipped.get(str(name))
    try:
        if not parent:
            raise ValueError(f"no file in this folder, and an {unknown('scenario', name, shipped)}")
        if parent in descendants or len(descendants) > MOST_LEVELS:
            raise ValueError("the scenarios extend each other in a circle, or too deeply")
        return _on_top_of(parent, document, context(path.parent), (*descendants, path))
    except ValueError as error:
        raise InputError(f"{path}: extends: {error}") from None


def drafts_of_dict(keys: Mapping[str, Any], overrides: Mapping[str, Any]) -> Iterator[Draft]:
    """Expand a scenario that was given from Python. Its paths start at the working folder."""
    origin = str(keys.get("name", UNNAMED))
    document = {"name": UNNAMED, **as_document(keys, origin)}
    if (name := document.pop("extends", None)) is None:
        return drafts(origin, document, Path(), overrides, Provenance().then(document))
    try:
        parent, *others = scenario_files(str(name)).values()
        if others:
            raise ValueError(f"{name} is a folder of scenarios; name one of them")
        typed = frozenset(_texts(document))
        extended, provenance = _on_top_of(parent, document, context(parent.parent, typed))
    except (InputError, ValueError) as error:
        raise InputError(f"{origin}: extends: {error}") from None
    return drafts(origin, extended, parent.parent, overrides, provenance, typed)


def _on_top_of(
    parent: Path, document: Document, surroundings: Context, descendants: tuple[Path, ...] = ()
) -> tuple[Document, Provenance]:
    inherited, provenance = extended_document(parent, descendants)
    kept = _without_foreign_options(inherited, document, surroundings)
    return with_values(kept | {"description": ""}, document), provenance.then(document)


def drafts(
    origin: str,
    document: Document,
    folder: Path,
    overrides: Mapping[str, Any],
    provenance: Provenance | None = None,
    typed: frozenset[str] = frozenset(),
) -> Iterator[Draft]:
    """Apply the overrides to a document, and expand its sweep.

    Paths start in `folder`, apart from the overrides and the other values that are `typed`.
    """
    try:
        sweep, plain = _sweep_and_rest(document.pop("sweep", None), overrides)
        surroundings, points = context(folder, typed.union(_texts(overrides))), sweep_points(sweep)
        swept = frozenset(key for point in points for key in leaves(point.changes))
        provenance = replace(provenance or Provenance(), swept=swept).then(plain)
        for point in points:
            changes = point.changes | plain
            kept = _without_foreign_options(document, changes, surroundings)
            unfolded = with_values(kept, changes)
            for fold in _folds(unfolded):
                changed = with_values(unfolded, fold)
                if isinstance(changed["name"], str):
                    labels = point.labels | ({} if "name" in plain else plain) | fold
                    changed["name"] = _run_name(changed["name"], labels)
                completed = with_site_data_completed(changed)
                yield Draft(origin, completed, surroundings, provenance.then(point.changes))
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from None


def _folds(document: Document) -> list[dict[str, int]]:
    """The key that each run of a cross-validation sets. Validation refuses an impossible count."""
    folds, fold = folds_in(document.get("data"))
    with suppress(TypeError, ValueError, OverflowError):
        if fold is None and 1 < (count := int(float(folds))) <= MOST_FOLDS:
            return [{FOLD: number} for number in range(count)]
    return [{}]


def _sweep_and_rest(sweep: Any, overrides: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """An override may replace the sweep, add to it, pin a swept key or pick one named case."""
    swept = {key: value for key, value in overrides.items() if key.split(".")[0] == "sweep"}
    plain = {key: value for key, value in overrides.items() if key not in swept}
    if not isinstance(sweep := swept.pop("sweep", sweep) or {}, dict):
        return sweep, plain
    kept = {}
    for key, values in sweep.items():
        if key not in plain:
            kept[key] = values
        elif isinstance(values, dict):
            if (case := str(plain.pop(key))) not in values:
                raise ValueError(f"{key}: {unknown('case', case, map(str, values))}")
            kept[key] = {case: values[case]}
    return kept | {key.removeprefix("sweep."): values for key, values in swept.items()}, plain


def series_name(run: str) -> str:
    """The name that runs share if they differ only in their seeds and their fold."""
    return REPEAT.sub("", run)


def _run_name(name: str, changes: Mapping[str, Any]) -> str:
    """Such as `demo+seed=1+strategy=mib`."""
    for key, value in sorted(changes.items()):
        if key.split(".")[0] not in ("name", "description", "resources"):
            name += f"+{key.removesuffix('.name')}={spell(value)}"
    if len(name.encode()) <= LONGEST_NAME:
        return name
    seeds = "".join(REPEAT.findall(name))
    series = series_name(name)
    start = series.encode()[: LONGEST_NAME // 2].decode(errors="ignore")
    return f"{start}-{digest(series)[:8]}{seeds}"


def _without_foreign_options(
    document: Document, changes: Mapping[str, Any], surroundings: Context
) -> Document:
    """When another method is picked, drop the file's keys that only its own method has."""
    tasks = str(document.get("task")), str(changes.get("task", document.get("task")))
    for group, key, family, default in PICKED:
        keys: Any = document
        for part in group.split("."):
            keys = isinstance(keys, dict) and keys.get(part)
        if f"{group}.{key}" in changes and isinstance(keys, dict):
            old = _member(family, keys.get(key, default), tasks[0], surroundings)
            new = _member(family, changes[f"{group}.{key}"], tasks[1], surroundings)
            foreign = old.model_fields.keys() - new.model_fields.keys() if old and new else set()
            kept = {name: value for name, value in keys.items() if name not in foreign}
            document = with_values(document, {group: kept})
    return document


def _member(family: str, name: object, task: str, surroundings: Context) -> type[Options] | None:
    """Look up a method's class. If there is none, validation will say why."""
    assert surroundings.find
    with suppress(ValueError):
        return surroundings.find(family, name, task, surroundings)[1]
    return None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    else:
        yield str(value)
