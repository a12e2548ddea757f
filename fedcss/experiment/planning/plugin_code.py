"""A plug-in's code: its own file, and the user's modules that it imports.

The code is read once, and from then on runs from memory. So an edit during a run changes nothing,
and two versions of one module can be in use side by side.
"""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.imports import imported_names
from fedcss.core.seeds import digest
from fedcss.store.files import write_text


@dataclass(frozen=True)
class PluginCode:
    """The text of a plug-in, and of every module that it needs and that is not a library's."""

    file: Path
    """Where the plug-in was read from."""
    main: str
    """The plug-in's own entry in `sources`."""
    sources: Mapping[str, str]
    """Each file's text, by the relative path at which Python would import it."""

    @staticmethod
    def read(file: Path, module: str | None = None) -> "PluginCode":
        """Read a Python file, or the file of an installed `module`, and follow its imports."""
        depth = module.count(".") + (file.stem == "__init__") if module else 0
        main = file.relative_to(file.parents[depth]).as_posix()
        return PluginCode._with_imports(file, main, _text(file))

    @staticmethod
    def of_text(name: str, text: str) -> "PluginCode":
        """Take a text for a file in the working folder, and follow its imports."""
        return PluginCode._with_imports(Path(name).absolute(), name, text)

    @staticmethod
    def _with_imports(file: Path, main: str, text: str) -> "PluginCode":
        root, package = file.parents[main.count("/")], _module_name(main).partition(".")[0]
        sources, waiting = {main: text}, [(root, main)]
        while waiting:
            folder, name = waiting.pop()
            for module in _imports(folder, name, sources[name]):
                for place, found in _own_files(module, root, package):
                    if found not in sources:
                        sources[found] = _text(place / found)
                        waiting.append((place, found))
        return PluginCode(file, main, sources)

    @property
    def root(self) -> Path:
        """The folder in which the paths of `sources` start."""
        return self.file.parents[self.main.count("/")]

    @property
    def module(self) -> str:
        """The dotted name of the plug-in's own module."""
        return _module_name(self.main)

    def address(self, root: Path, attribute: str | None) -> str:
        """Return what a scenario calls one of its classes, when the code lies in a given folder."""
        place = (root / (self.module if "/" in self.main else self.main)).as_posix()
        return f"{place}:{attribute}" if attribute else place

    def imports_of_fedcss(self) -> set[str]:
        """List the names that the code imports from fedcss."""
        imported = (_imports(self.root, name, text) for name, text in self.sources.items())
        return {name for names in imported for name in names if name.startswith("fedcss.")}

    @cached_property
    def digest(self) -> str:
        """Hash the code alone. The plug-in's own name and place do not count."""
        others = {name: text for name, text in self.sources.items() if name != self.main}
        return digest(self.sources[self.main], others)

    def write(self, folder: Path) -> None:
        """Save a copy, from which `read` gives the same code."""
        for name, text in self.sources.items():
            write_text(folder / name, text, private=False)

    def run(self) -> ModuleType:
        """Import the plug-in, unless this process has done so already."""
        if not any(getattr(finder, "package", None) == self._package for finder in sys.meta_path):
            sys.meta_path.insert(0, _Importer(self._package, self))
        try:
            return importlib.import_module(f"{self._package}.{self.module}")
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.file}: {type(error).__name__}: {error}") from None

    def defines(self, target: type) -> bool:
        """Say whether a class comes from this code, and not from a library that it imports."""
        return target.__module__.startswith(f"{self._package}.")

    @cached_property
    def _package(self) -> str:
        return f"fedcss_plugin_{digest(self.file, self.digest)}"


def _text(path: Path) -> str:
    try:
        return importlib.util.decode_source(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path}: {type(error).__name__}: {error}") from None


@cache
def _imports(folder: Path, name: str, text: str) -> set[str]:
    try:
        return imported_names(text, ".".join(PurePosixPath(name).parts[:-1]))
    except (SyntaxError, ValueError, ImportError) as error:
        raise InputError(f"{folder / name}: {type(error).__name__}: {error}") from None


def _own_files(module: str, root: Path, package: str) -> Iterator[tuple[Path, str]]:
    """Find the files that importing a module runs, beside the plug-in or on the search path."""
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names or parts[0] == "fedcss":
        return
    folders = [root] if package == parts[0] or not holds_libraries(root) else []
    folders += (one for one in _search_path(parts[0]) if not holds_libraries(one))
    stems = ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]
    names = [stem + ending for stem in stems for ending in ("/__init__.py", ".py")]
    for folder in folders:
        if found := [(folder, name) for name in names if (folder / name).is_file()]:
            yield from found
            return


def _search_path(top: str) -> Iterator[Path]:
    """List the folders where a module may lie, starting with the one that it was imported from."""
    if file := getattr(sys.modules.get(top), "__file__", None):
        yield Path(file).parents[Path(file).stem == "__init__"]
    yield from (Path(entry).absolute() for entry in sys.path)


@cache
def holds_libraries(folder: Path) -> bool:
    """Say whether packages are installed in a folder. A library is not part of a plug-in."""
    return folder.name.endswith("-packages") or any(folder.glob("*.dist-info"))


def _module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace(".", "_").replace("/", ".")


class _Importer(MetaPathFinder, Loader):
    """Serves a plug-in's modules below a package name that no other code has."""

    def __init__(self, package: str, code: PluginCode) -> None:
        self.package, self.code = package, code
        self.files = {f"{package}.{_module_name(name)}": name for name in code.sources}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        has_members = any(other.startswith(f"{name}.") for other in self.files)
        if not (has_members or name in self.files):
            return None
        is_package = has_members or self.files[name].endswith("__init__.py")
        return ModuleSpec(name, self, is_package=is_package)

    def get_source(self, name: str) -> str | None:
        """Give tracebacks and `inspect` a module's text."""
        return self.code.sources.get(self.files.get(name, ""))

    def exec_module(self, module: ModuleType) -> None:
        if name := self.files.get(module.__name__):
            module.__file__ = str(self.code.root / name)
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            exec(compile(self.code.sources[name], module.__file__, "exec"), vars(module))

    def _import(
        self,
        name: str,
        scope: Any = None,
        local_scope: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """Stand in for the import statement, and lead the plug-in to its own modules."""
        top = f"{self.package}.{name.partition('.')[0]}"
        if level or not self.find_spec(top):
            return __import__(name, scope, local_scope, fromlist, level)
        module = __import__(f"{self.package}.{name}", scope, local_scope, fromlist)
        return module if fromlist else sys.modules[top]
