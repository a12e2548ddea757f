"""Write docs/reference.md and docs/scenario.schema.json. A test keeps them current."""

import ast
import inspect
import json
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from fedcss.experiment.planning import lookup
from fedcss.method.classification.networks import ClassificationMethod
from fedcss.method.protocol import Strategy
from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.replay.generator import Replay
from fedcss.scenario import schema, settings
from fedcss.scenario.settings import Data, Named

DOCS = Path(__file__).parent.parent / "docs"
Json = dict[str, Any]

GROUPS: dict[str, type[BaseModel]] = {
    "The top level": schema.Scenario,
    "`sites.<name>`": schema.Site,
    "`sites.<name>.arrivals`": schema.Arrival,
    "`sites`, in its short form": schema.Population,
    "`data`": Data,
    "`data.split`": settings.Split,
    "`model`": settings.Model,
    "`model.whitening`": settings.Whitening,
    "`training`": settings.Training,
    "`participation`": settings.Participation,
    "`privacy`": settings.Privacy,
    "`privacy.dp`": settings.DifferentialPrivacy,
    "`evaluation`": settings.Evaluation,
    "`resources`": settings.Resources,
    "`strategy`, of any segmentation network": SegmentationMethod,
    "`strategy`, of any classification network": ClassificationMethod,
    "`strategy.replay`": Replay,
}
BASES: list[type[BaseModel]] = [*GROUPS.values(), Named]
PICKERS = {"data": "format", "strategy": "name", "replay": "generator", "aggregation": "name"}
"""The groups of keys in which one key picks a method."""
HEADER = """\
# Reference

Every key of a scenario, written by `scripts/reference.py`. [Scenarios](scenarios.md) explains how
they fit together. For completion in an editor, point its YAML support at
[scenario.schema.json](scenario.schema.json).
"""


@cache
def _meanings(owner: type) -> dict[str, str]:
    """The docstrings of a class's own fields."""
    (definition,) = ast.parse(inspect.getsource(owner)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def meaning(group: type, key: str) -> str:
    owners = (
        one
        for one in group.__mro__
        if one.__module__.startswith("fedcss.") and "[" not in one.__name__
    )
    return next((_meanings(one)[key] for one in owners if key in _meanings(one)), "")


def _members(group: str) -> list[tuple[str, type[BaseModel]]]:
    if group == "strategy":
        return list(lookup.strategies())
    family = {"data": "data format", "replay": "generator", "aggregation": "aggregator"}[group]
    return list(lookup.choices(family, None).items())


def _value_schema(group: type[BaseModel], key: str) -> Json:
    field = group.model_fields[key]
    if key in PICKERS:
        picks = [_object(one, {PICKERS[key]: {"const": name}}) for name, one in _members(key)]
        plug_in = {"required": ["name"], "properties": {"name": {"pattern": r"\.py$"}}}
        return {"anyOf": [*picks, *[plug_in] * (key == "strategy"), {"type": "null"}]}
    if key == "sites":
        listed = {"type": "object", "additionalProperties": _object(schema.Site)}
        return {"anyOf": [_object(schema.Population), listed]}
    options = (field.annotation, *get_args(field.annotation))
    if inner := next((o for o in options if inspect.isclass(o) and issubclass(o, BaseModel)), None):
        return {"type": "array", "items": _object(inner)} if key == "arrivals" else _object(inner)
    if key in ("classes", "select", "groups", "ignore", "severities"):
        return {}  # A name may look like a number, and one name may stand for a list.
    plain = TypeAdapter(field.rebuild_annotation()).json_schema()
    return {"anyOf": [plain, plain["items"], {"const": "all"}]} if key == "corruptions" else plain


def _object(group: type[BaseModel], fixed: Mapping[str, Json] | None = None) -> Json:
    """Nothing is required, since a scenario may extend another."""
    properties = {}
    for key in group.model_fields:
        value = {"$ref": f"#/$defs/{key}"} if key in PICKERS else _value_schema(group, key)
        properties[key] = value | ({"description": text} if (text := meaning(group, key)) else {})
    return {
        "type": ["object", "null"],
        "properties": properties | dict(fixed or {}),
        "additionalProperties": False,
    }


def json_schema() -> Json:
    top = _object(schema.Scenario)
    top["properties"] |= {"extends": {"type": "string"}, "sweep": {"type": "object"}}
    owners = dict.fromkeys(PICKERS, schema.Scenario) | {"replay": SegmentationMethod}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A scenario of fedcss",
        **top,
        "patternProperties": {r"\.": {}},
        "$defs": {key: _value_schema(owner, key) for key, owner in owners.items()},
    }


def _rows(group: type[BaseModel], keys: list[str]) -> Iterator[str]:
    for key in keys:
        field, allowed = (
            group.model_fields[key],
            "" if key in (*PICKERS, "sites") else _allowed(_value_schema(group, key)),
        )
        value = (
            None
            if field.is_required()
            else to_jsonable_python(field.get_default(call_default_factory=True))
        )
        default = (
            "required"
            if field.is_required() and key != "name"
            else ""
            if value is None or isinstance(value, dict | list)
            else json.dumps(value).strip('"')
        )
        yield f"`{key}` | {default} | {' '.join(filter(None, (allowed, meaning(group, key))))} |"


def _allowed(value: Json) -> str:
    options = [one.get("items", one) for one in value.get("anyOf", [value])]
    listed = next((one["enum"] for one in options if "enum" in one), ())
    return f"{', '.join(f'`{one}`' for one in listed)}." if listed else ""


def page() -> str:
    lines = [HEADER]
    for title, group in GROUPS.items():
        keys = [key for key in group.model_fields if key != "name" or group is schema.Scenario]
        lines += [
            f"## {title}\n",
            "| Key | Default | Meaning |\n|---|---|---|",
            *(f"| {row}" for row in _rows(group, keys)),
            "",
        ]
    for key, picker in PICKERS.items():
        lines += [
            f"## The own keys of each `{key}.{picker}`\n",
            f"| `{picker}` | Key | Default | Meaning |\n|---|---|---|---|",
        ]
        for name, member in _members(key):
            bases = [base.model_fields for base in BASES if issubclass(member, base)]
            own = [
                k
                for k, field in member.model_fields.items()
                if not any(k in base and base[k].default == field.default for base in bases)
            ]
            twice = sum(name == other for other, _ in _members(key)) > 1
            label = f"`{name}`" + (
                f", {member.task}" if twice and issubclass(member, Strategy) else ""
            )
            lines += [
                f"| {label if not at else ''} | {row}" for at, row in enumerate(_rows(member, own))
            ]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(page(), "utf-8")
    (DOCS / "scenario.schema.json").write_text(
        json.dumps(json_schema(), separators=(",", ":")) + "\n", "utf-8"
    )
