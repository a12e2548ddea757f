"""Strategies from outside fedcss: a package's entry points, or one file of a user's own."""

import copyreg
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.seeds import digest
from fedcss.data.source import readable_digest
from fedcss.method.protocol import Strategy

GROUP = "fedcss.strategies"


def defined_in(module: ModuleType) -> list[type[Strategy]]:
    return [
        member
        for _, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, Strategy)
        and member.__module__ == module.__name__
        and not inspect.isabstract(member)
    ]


def installed() -> Iterator[tuple[str, type[Strategy]]]:
    """An entry point names a strategy's class, or a module with one for each task."""
    for point in entry_points(group=GROUP):
        try:
            target = point.load()
        except Exception as error:
            raise InputError(f"the plug-in {point.value} does not load: {error!r}") from None
        if not (
            inspect.ismodule(target) or (inspect.isclass(target) and issubclass(target, Strategy))
        ):
            raise InputError(f"the plug-in {point.value} is not a strategy")
        yield from (
            (point.name, one)
            for one in (defined_in(target) if inspect.ismodule(target) else [target])
        )


def from_file(path: Path, task: str | None) -> type[Strategy]:
    """Run a Python file, and return its one strategy for the task."""
    try:
        found = [one for one in _run(path, readable_digest(str(path))) if task in (None, one.task)]
    except InputError as error:
        raise ValueError(str(error)) from None
    if len(found) != 1:
        raise ValueError(f"{path}: defines {len(found)} complete strategies for {task}, not one")
    return found[0]


@cache
def _run(path: Path, content: str) -> list[type[Strategy]]:
    spec = importlib.util.spec_from_file_location(f"fedcss_plugin_{digest(path, content)}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path}: {type(error).__name__}: {error}") from None
    for strategy in defined_in(module):  # Another process cannot import it by name.
        copyreg.pickle(strategy, lambda one: (_revive, (path, one.task, one.__getstate__())))
    return defined_in(module)


def _revive(path: Path, task: str, state: dict[str, Any]) -> Strategy:
    strategy = from_file(path, task).model_construct(name="")
    strategy.__setstate__(state)
    return strategy
