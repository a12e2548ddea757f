"""Write docs/reference.md and docs/scenario.schema.json. A test keeps them current.

Both follow the classes of the scenario, so a new key, group or family needs only its docstring.
"""

import ast
import inspect
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from fedcss.core.labels import Task
from fedcss.experiment.planning.family import Family, tasks_of
from fedcss.experiment.planning.lookup import FAMILIES
from fedcss.scenario.options import Choice, Options
from fedcss.scenario.schema import Population, Scenario

DOCS = Path(__file__).parent.parent / "docs"
HEADER = """\
# Reference

Every key of a scenario. [Scenarios](scenarios.md) explains how they fit together, and how `extends`
and `sweep` make one scenario from another. For completion in an editor, point its YAML support at
[scenario.schema.json](scenario.schema.json). `scripts/reference.py` writes both from the code.

Classes arrive in **steps**, and each step has one or more federated **rounds**. A **group** is a
set of images that stay together, such as one patient's. One value may stand for a list of one.
"""
LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
TYPES = {
    "integer": "whole number",
    "boolean": "true or false",
    "string": "text",
    "object": "mapping",
}

Json = dict[str, Any]
Group = type[Options]


@cache
def _docstrings(owner: type) -> dict[str, str]:
    """Read the docstrings of a class's own fields from its source."""
    (definition,) = ast.parse(inspect.getsource(owner)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def meaning(group: Group, key: str) -> str:
    """Return the docstring of a key, from the nearest class that has one for it."""
    owners = (one for one in group.__mro__ if one.__module__.startswith("fedcss."))
    texts = (_docstrings(one).get(key) for one in owners if "[" not in one.__name__)
    return next(filter(None, texts), "")


def _annotation(group: Group, key: str) -> Any:
    return group.model_fields[key].rebuild_annotation()


def _held(annotation: Any) -> Iterator[Family | Group]:
    """List the families and the groups of keys that a field may hold."""
    if choice := _choice(annotation):
        yield FAMILIES[choice.family]
    elif inspect.isclass(annotation) and issubclass(annotation, Options):
        yield annotation
    else:
        for argument in get_args(annotation):
            yield from _held(argument)


def _choice(annotation: Any) -> Choice | None:
    marks = getattr(annotation, "__metadata__", ())
    return next((mark for mark in marks if isinstance(mark, Choice)), None)


def _value_schema(annotation: Any) -> Json:
    """Describe what a file may hold for a field, which is more than the field's type says."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if choice := _choice(annotation):
        return {"$ref": f"#/$defs/{FAMILIES[choice.family].plural}"}
    if not any(_held(annotation)):
        return _lenient(TypeAdapter(annotation).json_schema())
    if origin is Annotated:
        return _value_schema(arguments[0])
    if origin in (Union, UnionType):
        return {"anyOf": list(map(_value_schema, arguments))}
    if origin is dict:
        return {"type": "object", "additionalProperties": _value_schema(arguments[1])}
    if origin is tuple:
        return _one_or_many({"type": "array", "items": _value_schema(arguments[0])})
    return _group_schema(annotation)


def _lenient(schema: Any) -> Any:
    """A name may look like a number or a switch, and one value may stand for a list."""
    if not isinstance(schema, dict):
        return list(map(_lenient, schema)) if isinstance(schema, list) else schema
    schema = {word: _lenient(part) for word, part in schema.items()}
    if schema.get("type") == "string" and "enum" not in schema:
        return schema | {"type": ["string", "number", "boolean"]}
    return _one_or_many(schema) if "items" in schema else schema


def _one_or_many(array: Json) -> Json:
    return {"anyOf": [array, array["items"]]}


def _group_schema(group: Group) -> Json:
    """Nothing is required, since a scenario may extend another."""
    properties: dict[str, Json] = {
        key: _value_schema(_annotation(group, key)) | {"description": meaning(group, key)}
        for key in group.model_fields
    }
    if "corruptions" in properties:
        properties["corruptions"]["anyOf"].append({"const": "all"})
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _family_schema(family: Family) -> Json:
    plug_in = {"type": "string", "pattern": r"\."}
    options: list[Json] = [
        {"enum": [*family.shipped, None]},
        plug_in,
        {"type": "object", "required": [family.key], "properties": {family.key: plug_in}},
    ]
    for name, member in family.members():
        options.append(schema := _group_schema(member))
        schema["properties"][family.key] = {"const": name, "description": _summary(member)}
    return {"anyOf": options}


def json_schema() -> Json:
    """Return the JSON Schema of a scenario file."""
    top = _group_schema(Scenario)
    top["properties"] |= {"extends": {"type": "string"}, "sweep": {"type": "object"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A scenario of fedcss",
        **top,
        "patternProperties": {r"\.": {}},
        "$defs": {family.plural: _family_schema(family) for family in FAMILIES.values()},
    }


def _summary(member: Group) -> str:
    return " ".join(inspect.cleandoc(member.__doc__ or "").partition("\n\n")[0].split())


def _in_words(schema: Json) -> str:
    """Say which values a plain field takes."""
    if options := schema.get("anyOf"):
        return ", or ".join(_in_words(one) for one in options if one.get("type") != "null")
    if listed := schema.get("enum", [schema["const"]] if "const" in schema else []):
        return ", ".join(f"`{value}`" for value in listed)
    if "items" in schema:
        return f"list of: {_in_words(schema['items'])}"
    if "prefixItems" in schema:
        return f"list of {len(schema['prefixItems'])} values"
    kind = "path" if schema.get("format") == "path" else schema.get("type", "any")
    limits = [f"{sign} {schema[word]:.10g}" for word, sign in LIMITS.items() if word in schema]
    if {"minimum", "maximum"} <= schema.keys():
        limits = [f"from {schema['minimum']:.10g} to {schema['maximum']:.10g}"]
    return f"{TYPES.get(kind, kind)} {' and '.join(limits)}".strip()


def _default(group: Group, key: str) -> str:
    field = group.model_fields[key]
    if field.is_required():
        return "" if (group, key) == (Scenario, "name") else "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Options) or value in (None, "", (), {}):
        return ""
    return "`{}`".format(json.dumps(to_jsonable_python(value)).replace('"', ""))


def _table(*rows: tuple[str, ...]) -> str:
    rule = ("---",) * len(rows[0])
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], rule, *rows[1:]))


class Page:
    """The reference. A group or a family has its section where the scenario first holds it."""

    def __init__(self) -> None:
        self.titles: dict[str | Group, str] = {}
        self.sections: dict[str, str] = {}
        self._link("", Scenario)

    def _link(self, place: str, held: Family | Group) -> str:
        """Write the section of a group or a family unless there is one, and return a link to it."""
        if isinstance(held, Family):
            identity: str | Group = held.name
        else:  # A subclass without keys of its own, such as a site's training, needs no section.
            identity = next(one for one in held.__mro__ if inspect.get_annotations(one))
        if identity not in self.titles:
            title = f"`{place}`" if place else "The top level"
            self.titles[identity] = title = title + (", in short" if held is Population else "")
            self.sections[title] = ""  # This keeps its place before the sections within it.
            self.sections[title] = (
                self._family(place, held) if isinstance(held, Family) else self._group(place, held)
            )
        title = self.titles[identity]
        return f"[{title}](#{re.sub(r'[^a-z_ ]', '', title.lower()).replace(' ', '-')})"

    def _cells(self, place: str, group: Group, key: str) -> tuple[str, str, str]:
        annotation, links = _annotation(group, key), []
        for held in _held(annotation):
            by_name = (group, key) == (Scenario, "sites") and held is not Population
            links.append(
                self._link(f"{place}.{key}".lstrip(".") + (".NAME" if by_name else ""), held)
            )
        values = ", or ".join(links) or _in_words(TypeAdapter(annotation).json_schema())
        return values, _default(group, key), meaning(group, key)

    def _group(self, place: str, group: Group) -> str:
        rows = [(f"`{key}`", *self._cells(place, group, key)) for key in group.model_fields]
        return _table(("Key", "Values", "Default", "Meaning"), *rows)

    def _family(self, place: str, family: Family) -> str:
        text = (
            f"`{family.key}` picks the {family.name}. A name alone takes every default. "
            f"[Your own](plugins/{family.plural}.md) is named by its file or its dotted path.\n"
        )
        members = family.members()
        if len(members) == len(family.shipped):
            return text + self._members(place, family, members)
        for task in get_args(Task):
            of_task = [(name, one) for name, one in members if task in tasks_of(one)]
            text += f"\n### In {task}\n{self._members(place, family, of_task)}"
        return text

    def _members(self, place: str, family: Family, members: list[tuple[str, Group]]) -> str:
        """List the members, and then each key once, with the members that have it."""
        if not members:
            return ""
        owners = defaultdict(list)
        for name, member in members:
            for key in (key for key in member.model_fields if key != family.key):
                owners[f"`{key}`", *self._cells(place, member, key)].append(f"`{name}`")
        keys = [
            (key, "all" if len(names) == len(members) else ", ".join(names), *cells)
            for (key, *cells), names in sorted(owners.items(), key=lambda row: -len(row[1]))
        ]
        names = [(f"`{name}`", _summary(member)) for name, member in members]
        text = "\n" + _table((f"`{family.key}`", "What it is"), *names)
        return text + (
            "\n" + _table(("Key", "Of", "Values", "Default", "Meaning"), *keys) if keys else ""
        )


def page() -> str:
    """Return the text of docs/reference.md."""
    return HEADER + "".join(f"\n## {title}\n\n{text}" for title, text in Page().sections.items())


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(page(), "utf-8")
    (DOCS / "scenario.schema.json").write_text(
        json.dumps(json_schema(), separators=(",", ":")) + "\n", "utf-8"
    )
