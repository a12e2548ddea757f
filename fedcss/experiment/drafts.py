"""From what a user names to one document for each run: files, overrides, sweeps and run names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.seeds import digest
from fedcss.experiment.lookup import choices, shipped_scenarios, strategies
from fedcss.scenario.document import Document, spell, sweep_points, with_values
from fedcss.scenario.options import Context, unknown

LONGEST_NAME = 160
"""In bytes."""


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


def drafts(
    origin: str, document: Document, folder: Path, overrides: Mapping[str, Any]
) -> Iterator[Draft]:
    """Apply the overrides to a document, and expand its sweep. An override pins a swept key."""
    try:
        swept = {key: value for key, value in overrides.items() if key.split(".")[0] == "sweep"}
        sweep = swept.pop("sweep", document.pop("sweep", None))
        if isinstance(sweep := sweep or {}, dict):
            sweep = {key: values for key, values in sweep.items() if key not in overrides}
            sweep |= {key.removeprefix("sweep."): values for key, values in swept.items()}
        plain = {key: value for key, value in overrides.items() if key.split(".")[0] != "sweep"}
        context = Context(choices, folder, frozenset(_texts(overrides)))
        for point in sweep_points(sweep):
            changed = with_values(_without_foreign_options(document, point | plain), point | plain)
            if isinstance(changed["name"], str):
                changed["name"] = _run_name(
                    changed["name"], point | ({} if "name" in plain else plain)
                )
            yield Draft(origin, changed, context)
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from None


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
    """When another strategy is picked, drop the file's keys that only its own strategy has."""
    keys = document.get("strategy")
    if "strategy.name" not in changes or not isinstance(keys, dict):
        return document

    def fields(name: object) -> set[str]:
        return {field for known, one in strategies() if known == name for field in one.model_fields}

    foreign = fields(keys.get("name")) - fields(changes["strategy.name"])
    return document | {"strategy": {key: keys[key] for key in keys if key not in foreign}}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    else:
        yield str(value)
