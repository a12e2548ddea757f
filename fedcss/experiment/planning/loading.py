"""From what a scenario calls a plug-in to its class: a file, a dotted path, or the class itself."""

import importlib.util
import pkgutil
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.experiment.planning import live_classes
from fedcss.experiment.planning.family import Family
from fedcss.experiment.planning.plugin_code import PluginCode, holds_libraries
from fedcss.experiment.planning.plugins import as_member, from_code, from_library, plugin_of
from fedcss.scenario.options import Context, Options

FILE = re.compile(r"(?P<file>.*\.py)(:(?P<attribute>\w+))?", re.DOTALL)
DOTTED = re.compile(r"(?P<folder>.*[/\\])?(?P<module>\w+(\.\w+)*)[.:](?P<attribute>\w+)")


@dataclass(frozen=True)
class Address:
    """Where a plug-in is. Finding that out runs no code."""

    attribute: str | None
    """The name of its class, if that was given."""
    module: str | None
    """The dotted name of its module, if that was given."""
    file: Path | None
    """The user's own file, or None for a library's module."""

    @staticmethod
    def of(name: str, context: Context) -> "Address":
        """A dotted path starts in the folder before it, beside the scenario or on Python's path."""
        if parts := FILE.fullmatch(name):
            return Address(parts["attribute"], None, context.locate(parts["file"], within=name))
        parts = DOTTED.fullmatch(name)
        assert parts
        module, folder = parts["module"], context.locate(parts["folder"] or ".", within=name)
        file = _module_file(module, [folder])
        if parts["folder"] and not file:
            raise InputError(f"{folder}: holds no module {module}")
        return Address(parts["attribute"], module, file or _on_the_path(module))

    def read(self) -> PluginCode | None:
        """Read the user's code without running it. A library's is not read."""
        return PluginCode.read(self.file, self.module) if self.file else None


def is_address(name: str) -> bool:
    """Say whether a name is that of a Python file, or a dotted path."""
    return bool(FILE.fullmatch(name) or DOTTED.fullmatch(name))


def class_in(name: str) -> str | None:
    """Return the class that an address names. A file's name alone names none."""
    return None if name.endswith(".py") else re.split("[.:]", name)[-1]


def load(family: Family, name: str, task: str | None, context: Context) -> type[Options]:
    """Run the file or import the module that a scenario names, and return its member."""
    address = Address.of(name, context)
    if not (address.file and (code := address.read())):
        return from_library(family, resolve(f"{address.module}:{address.attribute}"), task)
    code.run()
    # Running the file may have added the folder of its modules to the search path.
    return from_code(family, PluginCode.read(address.file, address.module), address.attribute, task)


def full_name(name: str, member: type[Options]) -> str:
    """Name a loaded member in a way that holds in any folder."""
    if not (plugin := plugin_of(member)) or plugin.installed:
        return name if DOTTED.fullmatch(name) and not FILE.fullmatch(name) else _dotted(member)
    return plugin.code.address(plugin.code.root, None if name.endswith(".py") else plugin.attribute)


def from_class(family: Family, target: type, task: str | None) -> type[Options]:
    """Return the member for a class that was given from Python.

    A user's class is replaced by one that is made from its source, so that the code that runs is
    the code that is stored.
    """
    member, module = as_member(family, target, target.__qualname__, task), target.__module__
    if plugin_of(member):
        return member
    importable = getattr(sys.modules.get(module), target.__name__, None) is target
    if importable and module not in ("__main__", "__mp_main__"):
        if not (file := _on_the_path(module)):
            return from_library(family, target, task)
        code = PluginCode.read(file, module)
    else:
        code = PluginCode.of_text(f"{target.__name__}_class.py", live_classes.source_of(target))
    copy = from_code(family, code, target.__name__, task)
    live_classes.compare(target, getattr(code.run(), target.__name__))
    return copy


def resolve(dotted: str) -> Any:
    """Import what a dotted path names, or raise an InputError."""
    try:
        return pkgutil.resolve_name(dotted)
    except Exception as error:
        raise InputError(f"{dotted} does not load: {type(error).__name__}: {error}") from None


def _dotted(member: type) -> str:
    return f"{member.__module__}.{member.__name__}"


def _on_the_path(module: str) -> Path | None:
    """Find the file of a module that Python would import, unless it is a library's."""
    top = module.partition(".")[0]
    if top in (*sys.stdlib_module_names, "fedcss", "__main__"):
        return None
    if not (spec := importlib.util.find_spec(top)):
        return None
    places = spec.submodule_search_locations or [spec.origin or ""]
    folders = (Path(place).absolute().parent for place in places)
    return _module_file(module, [folder for folder in folders if not holds_libraries(folder)])


def _module_file(module: str, folders: list[Path]) -> Path | None:
    stem = module.replace(".", "/")
    files = (folder / f"{stem}{ending}" for folder in folders for ending in ("/__init__.py", ".py"))
    return next(filter(Path.is_file, files), None)
