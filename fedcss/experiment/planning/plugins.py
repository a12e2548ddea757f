"""The record of the classes from outside fedcss, and of the code that each came from."""

import copyreg
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fedcss.core.errors import InputError
from fedcss.core.seeds import digest
from fedcss.core.version import PLUG_INS, PlugInOrigin
from fedcss.experiment.planning.family import Family, suiting, tasks_of
from fedcss.experiment.planning.plugin_code import PluginCode
from fedcss.scenario.document import Document
from fedcss.scenario.options import Location, Options, groups_in
from fedcss.scenario.wrapper import Wrapper


@dataclass(frozen=True)
class Plugin:
    """A member of a family that is not part of fedcss."""

    family: Family
    code: PluginCode
    attribute: str
    """The name of its class."""
    installed: bool
    """Whether it is imported from its package. Otherwise it runs from `code`."""
    digest: str
    """Tells it from any other plug-in, wherever its files lie."""


class Use(NamedTuple):
    """One place in a scenario where a plug-in is picked."""

    where: Location
    """The place of its group of keys."""
    member: Options
    """The instance of its class, which holds those keys."""
    plugin: Plugin

    @property
    def name(self) -> str:
        """What the scenario calls the plug-in."""
        return str(getattr(self.member, self.plugin.family.key))


_PLUGINS: dict[type, Plugin] = {}


def from_code(
    family: Family, code: PluginCode, attribute: str | None, task: str | None
) -> type[Options]:
    """Run a user's code. Return the class of that name, or else its one member for the task."""
    module = code.run()
    if not attribute:
        if len(found := family.defined_in(module, task)) != 1:
            raise InputError(f"{code.file}: {_not_one(family, code, found, module, task)}")
        attribute = found[0].__name__
    target = getattr(module, attribute, None)
    member = as_member(family, target, f"{code.file}: {attribute}", task)
    assert target
    if not code.defines(target):
        return from_library(family, target, task)
    rivals = {one for task in tasks_of(member) for one in family.defined_in(module, task)}
    mark = code.digest if rivals == {member} else digest(code.digest, attribute)
    return _record(member, Plugin(family, code, attribute, False, mark))


def from_library(family: Family, target: Any, task: str | None) -> type[Options]:
    """Return an installed class as a member. Its code is read, to notice if it changes."""
    member = as_member(family, target, getattr(target, "__qualname__", repr(target)), task)
    target = member.target if issubclass(member, Wrapper) else member
    module, attribute = target.__module__, target.__qualname__
    if member in _PLUGINS or module.startswith("fedcss.") or family.is_stock(module):
        return member
    code = PluginCode.read(Path(inspect.getfile(target)), module)
    return _record(member, Plugin(family, code, attribute, True, code.digest))


def as_member(family: Family, target: Any, called: str, task: str | None) -> type[Options]:
    """Return a class as a member for the task, or raise an InputError that says why it is none."""
    if inspect.isfunction(target):
        raise InputError(f"{called} is a function; call it in a class derived from {family.bases}")
    if not inspect.isclass(target):
        raise InputError(f"{called}: there is no such class")
    if not (member := family.adopt(target)):
        raise InputError(f"{called} is no {family.name}; derive it from {family.bases}")
    if inspect.isabstract(target):
        raise InputError(f"{called} {_lacks(target)}")
    if not suiting([member], task):
        raise InputError(f"{called} is not for {task}")
    return member


def plugin_of(member: type) -> Plugin | None:
    """Return the record of a class, or None if it is fedcss's own."""
    return _PLUGINS.get(member)


def uses_of(settings: Options) -> list[Use]:
    """Find every place in a scenario where a plug-in is picked."""
    found = ((where, group, plugin_of(type(group))) for where, group in groups_in(settings))
    return [Use(where, group, plugin) for where, group, plugin in found if plugin]


def plugins_of(settings: Options) -> dict[Location, Plugin]:
    """Return every plug-in of a scenario, by the place of its group of keys."""
    return {use.where: use.plugin for use in uses_of(settings)}


def code_digest_of(settings: Options) -> str | None:
    """Hash all of a scenario's plug-ins, or return None if it has none."""
    digests = {where: plugin.digest for where, plugin in plugins_of(settings).items()}
    if digests.keys() <= {("strategy",)}:
        return digests.get(("strategy",))
    return digest({".".join(map(str, where)): one for where, one in digests.items()})


def rename_plugins(
    document: Document, settings: Options, name: Callable[[Use], object]
) -> Document:
    """In a dump of the settings, replace the name of each plug-in, and return the dump."""
    for use in uses_of(settings):
        keys: Any = document
        for step in use.where:
            keys = keys[step]
        keys[use.plugin.family.key] = name(use)
    return document


def _not_one(
    family: Family, code: PluginCode, found: list[type[Options]], module: Any, task: str | None
) -> str:
    """Say why a file does not give one member, and what to do."""
    cause = (
        f"defines {len(found)} complete {family.plural}{f' for {task}' if task else ''}, not one"
    )
    if found:
        names = ", ".join(one.__name__ for one in found)
        return f"{cause}; pick one of {names}, as in {code.file.name}:{found[-1].__name__}"
    unfinished = (
        f"; {name} {_lacks(one)}"
        for name, one in inspect.getmembers(module, inspect.isabstract)
        if issubclass(one, family.base) and code.defines(one)
    )
    return cause + ("".join(unfinished) or f"; derive a class from {family.bases}")


def _lacks(abstract: Any) -> str:
    return f"lacks {' and '.join(sorted(abstract.__abstractmethods__))}"


def _record(member: type[Options], plugin: Plugin) -> type[Options]:
    if member not in _PLUGINS:
        _PLUGINS[member] = plugin
        PLUG_INS[member] = PlugInOrigin(plugin.digest, plugin.code.imports_of_fedcss)
        # Another process cannot import the class by name, so it is sent the code.
        copyreg.pickle(member, lambda one: (_blank, (plugin,), one.__getstate__()))
    return member


def _blank(plugin: Plugin) -> Options:
    """Make a plug-in's instance in another process, for pickle to fill in."""
    if plugin.installed:
        target = pkgutil.resolve_name(f"{plugin.code.module}:{plugin.attribute}")
        return object.__new__(_record(as_member(plugin.family, target, "", None), plugin))
    return object.__new__(from_code(plugin.family, plugin.code, plugin.attribute, None))
