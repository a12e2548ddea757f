"""Which fedcss this is, and which of its code a result depends on."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from fedcss.core.imports import imported_names
from fedcss.core.seeds import digest, file_digest

VERSION = "0.4.0"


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
    """List what a file imports of fedcss. A package counts only if it is imported whole."""
    names = {name for name in imported_names(path.read_bytes()) if name.startswith("fedcss.")}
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
