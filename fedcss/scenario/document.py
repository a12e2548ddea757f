"""Scenario files as nested keys: reading them, and changing them by dotted key."""

import copy
import itertools
import math
import re
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from fedcss.core.errors import InputError

Document = dict[str, Any]

MOST_RUNS = 10_000
MOST_VALUES = 1_000_000
MOST_BYTES = 4_000_000
MOST_LEVELS = 32

HINTS = {
    "\u00a0": "replace the no-break space in or above this line with a plain one",
    "\t": "YAML is indented with spaces, not tabs",
    "```": "remove the lines of backticks",
}


class _TextLoader(yaml.SafeLoader):
    """Leaves every value but null as text, so that the schema alone decides its type.

    YAML's own guesses would turn a class named `no` into False and an id `007` into 7.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key '{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return _unshared(yaml.load(text, _TextLoader), itertools.count())
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}:" if error.problem_mark else ""
        raise InputError(f"{origin}:{line} {error.problem}{_hint(error)}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{origin}: {str(error).splitlines()[0]}; save it as UTF-8") from None
    except RecursionError:
        raise _too_deep(origin) from None


def as_document(keys: Mapping[str, Any], origin: str) -> Document:
    """Copy a scenario that was given from Python. Tuples and ranges count as lists."""
    try:
        document = _unshared(keys, itertools.count())
    except RecursionError:
        raise _too_deep(origin) from None
    if not has_text_keys(document):
        raise InputError(f"{origin}: expected a scenario's keys, such as 'task' and 'sites'")
    return document


def _too_deep(origin: str) -> InputError:
    limits = f"beyond {MOST_LEVELS} levels), or over {MOST_VALUES:,} values"
    return InputError(f"{origin}: nested too deeply ({limits}")


def _hint(error: yaml.MarkedYAMLError) -> str:
    """Name what an editor hides, or what came along when the text was pasted."""
    mark = error.problem_mark
    lines = (
        mark.buffer.splitlines()[max(0, mark.line - 1) : mark.line + 1]
        if mark and mark.buffer
        else []
    )
    for text, hint in HINTS.items():
        if any(text in line for line in lines):
            return f"; {hint}"
    return ""


def _unshared(value: Any, counter: "itertools.count[int]", level: int = 0) -> Any:
    """Copy what YAML aliases share, so that changing one key changes no other."""
    if next(counter) > MOST_VALUES or level > MOST_LEVELS:
        raise RecursionError
    if isinstance(value, Mapping):
        return {key: _unshared(item, counter, level + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_unshared(item, counter, level + 1) for item in value]
    return value


def read_document(path: Path) -> Document:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: a scenario file has at most {MOST_BYTES:,} bytes")
        document = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not has_text_keys(document):
        raise InputError(f"{path}: expected a scenario's keys, such as `task:` and `sites:`")
    return document


def as_yaml(document: Document) -> str:
    """Write a document's keys in their order."""
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn `KEY=VALUE` arguments into overrides; a value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise InputError(f"--set {assignment}: expected KEY=VALUE")
        overrides[key.strip()] = _parse(value, f"--set {key}")
    return overrides


def with_values(document: Document, values: Mapping[str, Any]) -> Document:
    """A copy with each dotted key set, outer keys first. A number indexes a list."""
    changed = copy.deepcopy(document)
    for dotted, value in sorted(values.items(), key=lambda item: item[0].count(".")):
        *parents, last = dotted.split(".")
        node: Any = changed
        for key in parents:
            slot = _slot(node, key, dotted)
            if (node[slot] if isinstance(node, list) else node.get(slot)) is None:
                node[slot] = {}
            node = node[slot]
        node[_slot(node, last, dotted)] = copy.deepcopy(value)
    return changed


def _slot(node: Any, key: str, dotted: str) -> Any:
    if isinstance(node, dict):
        return key
    if isinstance(node, list) and key.isdecimal() and int(key) < len(node):
        return int(key)
    advice = "; write that as keys and values" if isinstance(node, str) else ""
    raise ValueError(f"{dotted}: there is no '{key}' to set in {node}{advice}")


class Point(NamedTuple):
    """One combination of a sweep's values."""

    changes: dict[str, Any]
    labels: dict[str, Any]
    """What the run's name shows of them."""


def sweep_points(sweep: Any) -> list[Point]:
    """A key has a list of values, or named cases that each set several keys."""
    sweep = sweep or {}
    if not isinstance(sweep, dict):
        raise ValueError("sweep: expected dotted keys, each with a list of values")
    axes = [_axis(key, values) for key, values in sweep.items()]
    if (count := math.prod(map(len, axes))) > MOST_RUNS:
        raise ValueError(f"sweep: {count:,} runs are more than the limit of {MOST_RUNS:,}")
    return [
        Point(*({k: v for part in parts for k, v in part[at].items()} for at in (0, 1)))
        for parts in itertools.product(*axes)
    ]


def _axis(key: Any, values: Any) -> list[Point]:
    if isinstance(key, str) and values:
        if isinstance(values, list):
            return [Point({key: value}, {key: value}) for value in values]
        if isinstance(values, dict) and all(map(has_text_keys, values.values())):
            return [Point(changes, {key: case}) for case, changes in values.items()]
    raise ValueError(f"sweep.{key}: expected a list of values, or named sets of keys")


def has_text_keys(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(key, str) for key in value)


def spell(value: Any) -> str:
    """A value as it appears in a run's name."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}-{spell(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(spell, value))
    if isinstance(value, type):
        return value.__name__
    return "null" if value is None else re.sub(r"[\s/\\]+", "-", str(value))
