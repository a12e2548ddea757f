"""Which fedcss this is, and which of its code a result depends on."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from fedcss.core.imports import imported_names
from fedcss.core.seeds import digest, file_digest

VERSION = "0.4.0"


class PlugInOrigin(NamedTuple):
    """What a cache key needs to know of a class that is not part of fedcss."""

    digest: str
    """The hash of the user's code."""
    imports: Callable[[], set[str]]
    """Lists the names which that code imports from fedcss."""


PLUG_INS: dict[type, PlugInOrigin] = {}
"""The registry enters each plug-in's class here when it loads it."""


def is_plug_in(member: type) -> bool:
    """Say whether a class that a scenario has picked comes from outside fedcss."""
    return member in PLUG_INS


@cache
def own_hooks(member: type) -> set[str]:
    """List the names that a user's code defines in a class and its bases."""
    own = (one for one in member.__mro__ if not one.__module__.startswith("fedcss."))
    return {name for one in own for name in vars(one)}


def class_digest(member: type) -> str:
    """Hash the code of a class that a scenario has picked, be it shipped or a plug-in."""
    modules = {one.__module__ for one in member.__mro__ if one.__module__.startswith("fedcss.")}
    if origin := PLUG_INS.get(member):
        return digest(origin.digest, code_digest(*sorted(modules | _modules(origin.imports()))))
    return code_digest(*sorted(modules))


@cache
def code_digest(*modules: str) -> str:
    """Hash some modules or packages of fedcss, with all of fedcss that they import.

    A cache key holds the digest of the code that computes the entry. Thus an edit of that code
    makes the entry stale, and any other edit does not.
    """
    found: dict[str, Path] = {}
    waiting = list(modules)
    while waiting:
        for name, path in _sources(waiting.pop()).items():
            if name not in found:
                found[name] = path
                waiting += _imports(path)
    return digest({name: file_digest(path) for name, path in found.items()})


@cache
def _imports(path: Path) -> set[str]:
    """List what a file imports of fedcss."""
    names = imported_names(path.read_bytes())
    return _modules({name for name in names if name.startswith("fedcss.")})


def _modules(names: set[str]) -> set[str]:
    """Of some imported names, leave out each package that is not imported whole."""
    return names - {name.rpartition(".")[0] for name in names if _sources(name)}


@cache
def _sources(module: str) -> dict[str, Path]:
    """Find the file of a module or the files of a package. A class or a function has none."""
    parts = module.split(".")
    depth = 2 if parts[1:2] == ["strategies"] else 1  # That package may be installed apart.
    path = Path(str(files(".".join(parts[:depth])))).joinpath(*parts[depth:])
    if (file := path.with_name(f"{path.name}.py")).is_file():
        return {module: file}
    return {
        ".".join([module, *one.relative_to(path).with_suffix("").parts]): one
        for one in path.rglob("*.py")
    }
