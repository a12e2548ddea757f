"""A scenario's plug-ins as copies in `code/`: of a run, of a bundle or of a deployed app."""

from pathlib import Path

from fedcss.experiment.planning.family import Family
from fedcss.experiment.planning.lookup import Load
from fedcss.experiment.planning.plugins import (
    Plugin,
    Use,
    plugins_of,
    rename_plugins,
    uses_of,
)
from fedcss.scenario.document import Document
from fedcss.scenario.options import Options
from fedcss.scenario.schema import Scenario
from fedcss.store.run_folder import RunFolder


def store_code(
    scenario: Scenario, document: Document, folder: RunFolder, *, libraries: bool = False
) -> Document:
    """Copy the plug-ins into a folder, and make a dump of the scenario name those copies.

    An installed plug-in keeps its name. With `libraries` it is copied all the same, as a record.
    """
    for plugin in plugins_of(scenario).values():
        if libraries or not plugin.installed:
            plugin.code.write(folder.path / _place(plugin, scenario, folder))
    return rename_plugins(document, scenario, lambda use: _stored_name(use, scenario, folder))


def stand_ins(scenario: Scenario, folder: RunFolder) -> Load:
    """Read a folder's scenario without running its code: this scenario's plug-ins stand in."""

    def load(family: Family, name: str, *_: object) -> type[Options]:
        members = {
            _stored_name(use, scenario, folder): type(use.member)
            for use in uses_of(scenario)
            if use.plugin.family.name == family.name
        }
        if name not in members and len(members) != 1:  # The only one may have been renamed.
            raise ValueError("the scenario has no such plug-in")
        return members.get(name) or members.popitem()[1]

    return load


def _stored_name(use: Use, scenario: Scenario, folder: RunFolder) -> str:
    """Return what the folder's own scenario calls a plug-in."""
    if (plugin := use.plugin).installed:
        return use.name
    attribute = None if use.name.endswith(".py") else plugin.attribute
    return plugin.code.address(_place(plugin, scenario, folder), attribute)


def _place(plugin: Plugin, scenario: Scenario, folder: RunFolder) -> Path:
    """Plug-ins from different folders are kept apart, as their modules may have the same names."""
    roots = list(dict.fromkeys(one.code.root for one in plugins_of(scenario).values()))
    number = roots.index(plugin.code.root)
    return Path(folder.code.name, str(number + 1) if number else "")
