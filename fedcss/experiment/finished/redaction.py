"""A run's scenario, name and audit as others may see them.

Each works from a list of what may go in, so a key that is added later stays out until it is listed.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from fedcss.audit.layout import without_counts
from fedcss.core.version import is_plug_in
from fedcss.experiment.planning.plugins import rename_plugins
from fedcss.scenario.document import spell
from fedcss.scenario.schema import Arrival, Population, Scenario, Site, without_inherited_keys
from fedcss.scenario.settings import Adapter, Data, Evaluation, Model, Named

REMOVED = "removed"
PUBLIC_TEXT: dict[type[BaseModel], set[str]] = {
    Data: {"format", "classes", "ignore", "columns", "rename"},
    Model: {"backbone", "architecture"},
    Adapter: {"layers"},
    Named: {"name"},
    Evaluation: {"groups"},
    Population: {"protocol", "classes"},
    Site: {"share"},
    Arrival: {"classes"},
}
"""The keys whose text is shown as it is: the names of methods, classes and columns, and colours."""
COLUMNS_OF_PLACES = ("site", "source", "dataset", "center", "year")
"""A `select` on any other column may list patients."""
LOST_REMARK = "The audit has a further remark, which is only in the original run."
SHORTEST_IDENTIFIER = 3
"""Shorter ones, such as `1`, are part of too many harmless names."""


@dataclass(frozen=True)
class Redaction:
    """Takes out of a scenario what could name a patient or a machine: paths and free text.

    Numbers, switches and fixed choices stay.
    """

    identifiers: set[str]
    """The names of the run's images, files and groups."""
    public_names: set[str]
    """The names of its classes and sites."""

    def scenario(self, scenario: Scenario) -> dict[str, Any]:
        """A document that is still a valid scenario, and describes the same model."""
        document = without_inherited_keys(self._options(scenario, words=False), scenario)
        if file := scenario.model.file:
            document["model"]["backbone"] = f"data/backbone{file.suffix}"
        rename_plugins(document, scenario, lambda use: Path(use.name).name)
        return document | {"name": self._run_name(scenario.name, document)}

    def _options(self, options: BaseModel, *, words: bool) -> dict[str, Any]:
        """With `words`, single words pass too, since a plug-in's model may depend on them.

        A key whose text is removed is left out, unless its default would be another study.
        """
        public = {
            k for kind, keys in PUBLIC_TEXT.items() if isinstance(options, kind) for k in keys
        }
        words = words or isinstance(options, Named) or is_plug_in(type(options))
        dumped, document = options.model_dump(mode="json"), {}
        for key, field in type(options).model_fields.items():
            if key not in dumped:
                continue
            value = getattr(options, key)
            if key in public or (key == "select" and self._selects_places(value)):
                document[key] = dumped[key]
            elif key == "sites" and isinstance(options, Scenario) and isinstance(value, Mapping):
                document[key] = {n: self._options(site, words=False) for n, site in value.items()}
            else:
                shown = self._value(value, key, set(_choices(field.annotation)), words)
                decisive = words or key == "select" or isinstance(value, Path)
                needed = field.is_required() or (decisive and value != field.default)
                if needed or _holds_options(value) or shown == dumped[key]:
                    document[key] = shown
        return document

    def _value(self, value: Any, key: str, choices: set[object], words: bool) -> Any:
        if isinstance(value, BaseModel):
            return self._options(value, words=words)
        if isinstance(value, Path):
            return f"data/{key}"
        if isinstance(value, Mapping):
            return dict(self._value(pair, key, choices, words) for pair in value.items())
        if isinstance(value, list | tuple | set | frozenset):
            return [self._value(item, key, choices, words) for item in value]
        plain = to_jsonable_python(value, serialize_unknown=True)
        if plain is None or isinstance(plain, int | float):
            return plain
        if isinstance(plain, str) and (plain in choices or (words and self._is_word(plain))):
            return plain
        return REMOVED

    def _run_name(self, name: str, document: Mapping[str, Any]) -> str:
        """A name spells out its overrides. Those stay that the public scenario shows anyway."""
        stem, *changes = name.split("+")
        kept = ["model" if re.search(r"[/\\]", stem) or self._names_someone(stem) else stem]
        for change in changes:
            keys, _, spelt = change.partition("=")
            value: Any = document
            for key in keys.split("."):
                value = value.get(key, REMOVED) if isinstance(value, Mapping) else REMOVED
            if isinstance(value, Mapping):
                value = value.get("name", REMOVED)
            if value != REMOVED and spelt in (spell(value), spell(value).removesuffix(".0")):
                kept.append(change)
        return "+".join(kept)

    def _selects_places(self, selection: Mapping[str, Sequence[str]]) -> bool:
        """Such a selection is shown, so that someone with the same data can repeat the run."""
        return all(
            column.casefold() in COLUMNS_OF_PLACES and not any(map(self._names_someone, values))
            for column, values in selection.items()
        )

    def _is_word(self, text: str) -> bool:
        single = re.fullmatch(r"[\w.-]*", text) and not self._names_someone(text)
        return bool(single) or text in self.public_names

    def _names_someone(self, text: str) -> bool:
        folded = text.casefold()
        found = (name for name in self._names if name in folded)
        return any(re.search(rf"(?<![^\W_]){re.escape(n)}(?![^\W_])", folded) for n in found)

    @cached_property
    def _names(self) -> set[str]:
        """An identifier may have its site or its folders in front, and a file its suffix."""
        paths = [PurePosixPath(name.casefold()) for name in self.identifiers]
        names = {name for path in paths for name in (path.name, path.stem)}
        return {name for name in names if len(name) >= SHORTEST_IDENTIFIER}


def _choices(annotation: Any) -> Iterator[object]:
    """The values of every Literal in a type."""
    for argument in get_args(annotation):
        if get_origin(annotation) is Literal:
            yield argument
        else:
            yield from _choices(argument)


def _holds_options(value: Any) -> bool:
    """Whether it is a group of keys, or a list of them, in which each key is judged on its own."""
    members = value if isinstance(value, tuple) else (value,)
    return any(isinstance(member, BaseModel) for member in members)


def public_audit(audit: Mapping[str, Any], min_count: int) -> dict[str, Any]:
    """An audit without its counts of patients, and without tests on fewer than `min_count`.

    A remark with a digit or a slash may hold a count or a path, and is not passed on.
    """
    audits = [
        {key: found[key] for key in ("observer", "unit", "ceiling")}
        | {"tests": {n: test for n, test in found["tests"].items() if _is_large(test, min_count)}}
        for found in audit["audits"]
    ]
    remarks = [LOST_REMARK if re.search(r"[\d/\\]", text) else text for text in audit["remarks"]]
    return without_counts(
        {"format": audit["format"], "remarks": remarks, "audits": audits, "copying": []}
    )


def _is_large(test: Mapping[str, Any], min_count: int) -> bool:
    """An audit that gives no counts has an AUC only for ten groups against ten, or more."""
    if test["members"] is None:
        return bool(test["auc"]) and min_count <= 10
    return bool(min(test["members"], test["non_members"]) >= min_count)
