"""From what a user names to one document for each run: files, overrides, sweeps and run names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.seeds import digest
from fedcss.experiment.planning.lookup import choices, context, shipped_scenarios
from fedcss.scenario.document import (
    MOST_LEVELS,
    Document,
    read_document,
    spell,
    sweep_points,
    with_values,
)
from fedcss.scenario.options import Context, unknown
from fedcss.scenario.schema import with_site_data_completed

LONGEST_NAME = 160
"""In bytes."""
PICKED = (
    ("strategy.replay", "generator", "generator", "singan"),
    ("strategy", "name", "strategy", "finetune"),
    ("aggregation", "name", "aggregator", "fedavg"),
)
"""Each group of keys in which one picks a method: that key, the family, its plainest member."""


@dataclass(frozen=True)
class Draft:
    """One run's keys, not yet validated."""

    origin: str
    """How messages refer to it."""
    document: Document
    context: Context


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


def extended_document(path: Path, descendants: tuple[Path, ...] = ()) -> Document:
    """A file's keys, set like overrides on those of the scenario that it `extends`."""
    document = {"name": path.stem, **read_document(path)}
    if (name := document.pop("extends", None)) is None:
        return document
    beside, shipped = path.parent / str(name), shipped_scenarios()
    parent = beside if beside.is_file() and beside.parent == path.parent else shipped.get(str(name))
    try:
        if not parent:
            raise ValueError(f"no file in this folder, and an {unknown('scenario', name, shipped)}")
        if parent in descendants or len(descendants) > MOST_LEVELS:
            raise ValueError("the scenarios extend each other in a circle, or too deeply")
        inherited = extended_document(parent, (*descendants, path)) | {"description": ""}
        return with_values(_without_foreign_options(inherited, document), document)
    except ValueError as error:
        raise InputError(f"{path}: extends: {error}") from None


def drafts(
    origin: str, document: Document, folder: Path, overrides: Mapping[str, Any]
) -> Iterator[Draft]:
    """Apply the overrides to a document, and expand its sweep."""
    try:
        sweep, plain = _sweep_and_rest(document.pop("sweep", None), overrides)
        surroundings = context(folder, frozenset(_texts(overrides)))
        for point in sweep_points(sweep):
            changes = point.changes | plain
            changed = with_values(_without_foreign_options(document, changes), changes)
            if isinstance(changed["name"], str):
                labels = point.labels | ({} if "name" in plain else plain)
                changed["name"] = _run_name(changed["name"], labels)
            yield Draft(origin, with_site_data_completed(changed), surroundings)
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from None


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
    """The name that runs share if they differ only in their seeds."""
    return re.sub(r"\+[\w.]*seed=\d+", "", run)


def _run_name(name: str, changes: Mapping[str, Any]) -> str:
    """Such as `demo+seed=1+strategy=mib`."""
    for key, value in sorted(changes.items()):
        if key.split(".")[0] not in ("name", "description", "resources"):
            name += f"+{key.removesuffix('.name')}={spell(value)}"
    if len(name.encode()) <= LONGEST_NAME:
        return name
    seeds = "".join(re.findall(r"\+[\w.]*seed=\d+", name))
    series = series_name(name)
    start = series.encode()[: LONGEST_NAME // 2].decode(errors="ignore")
    return f"{start}-{digest(series)[:8]}{seeds}"


def _without_foreign_options(document: Document, changes: Mapping[str, Any]) -> Document:
    """When another method is picked, drop the file's keys that only its own method has."""
    task = str(changes.get("task", document.get("task")))
    for group, key, family, plainest in PICKED:
        keys: Any = document
        for part in group.split("."):
            keys = isinstance(keys, dict) and keys.get(part)
        if f"{group}.{key}" in changes and isinstance(keys, dict):
            members = choices(family, task)
            old = members.get(str(keys.get(key, plainest)))
            new = members.get(str(changes[f"{group}.{key}"])) or members.get(plainest)
            foreign = old.model_fields.keys() - new.model_fields.keys() if old and new else set()
            kept = {name: value for name, value in keys.items() if name not in foreign}
            document = with_values(document, {group: kept})
    return document


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    else:
        yield str(value)
