"""Strategies from outside fedcss: a package's entry points, or one file of a user's own."""

import copyreg
import inspect
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from fedcss.core.errors import InputError
from fedcss.experiment.planning.plugin_code import PluginCode
from fedcss.method.protocol import Strategy
from fedcss.scenario.options import Options

GROUP = "fedcss.strategies"

_CODE: dict[type, PluginCode] = {}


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
        code = PluginCode.read(path)
        _run(code)
        # Running the file may have added the folder of its modules to the search path.
        return from_code(PluginCode.read(path), task)
    except InputError as error:
        raise ValueError(str(error)) from None


def from_code(code: PluginCode, task: str | None) -> type[Strategy]:
    """Run a plug-in that has been read, and return its one strategy for the task."""
    found = [one for one in defined_in(_run(code)) if task in (None, one.task)]
    if len(found) != 1:
        raise InputError(
            f"{code.file}: defines {len(found)} complete strategies for {task}, not one"
        )
    (strategy,) = found
    _CODE[strategy] = code
    # Another process cannot import the class by name, so it is sent the code.
    copyreg.pickle(strategy, lambda one: (_revive, (code, one.task, one.__getstate__())))
    return strategy


def code_of(strategy: Options) -> PluginCode | None:
    """Return the code of a strategy that is not part of fedcss."""
    kind = type(strategy)
    if kind not in _CODE and not kind.__module__.startswith("fedcss."):
        _CODE[kind] = PluginCode.read(Path(inspect.getfile(kind)), kind.__module__)
    return _CODE.get(kind)


def _run(code: PluginCode) -> ModuleType:
    try:
        return code.run()
    except Exception as error:
        raise InputError(f"{code.file}: {type(error).__name__}: {error}") from None


def _revive(code: PluginCode, task: str, state: dict[str, Any]) -> Strategy:
    strategy = from_code(code, task).model_construct(name="")
    strategy.__setstate__(state)
    return strategy
