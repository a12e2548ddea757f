"""What each simulated site is told before a run, as a file in its own folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from fedcss.core.errors import InputError
from fedcss.data.partition import ClientData
from fedcss.data.source import Source
from fedcss.engine.plan import Plan
from fedcss.experiment.planning import loading, lookup
from fedcss.experiment.planning.family import Family
from fedcss.experiment.planning.plugin_code import PluginCode
from fedcss.experiment.planning.plugins import from_code, uses_of
from fedcss.scenario.options import Context, Options
from fedcss.scenario.settings import AnyData, Settings
from fedcss.scenario.timeline import Step
from fedcss.store.files import write_text
from fedcss.store.run_folder import RunFolder

CONFIG_FILE = "brief.json"


@dataclass(frozen=True)
class ClientConfig:
    """All that a site is told. It names no other site's images."""

    settings: dict[str, Any]
    steps: tuple[Step, ...]
    holdings: ClientData
    """The site's own images. The field keeps the name that run folders store it under."""
    own_data: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The keys of each source of its images, apart from the scenario's."""
    plugins: dict[str, PluginCode] = field(default_factory=dict)
    """By its name in the scenario, each of the user's own plug-ins as the run was planned."""
    installed: tuple[str, ...] = ()
    """The digests that the installed plug-ins had then."""

    def validated(self) -> tuple[Settings, dict[str, Source]]:
        """Return the settings and the site's own sources, with their plug-ins loaded."""
        context = lookup.context(load=self._load)
        settings = Settings.model_validate(self.settings, context=context)
        own = TypeAdapter(dict[str, AnyData]).validate_python(self.own_data, context=context)
        for *_, plugin in (use for keys in (settings, *own.values()) for use in uses_of(keys)):
            if plugin.installed and plugin.digest not in self.installed:
                raise InputError(f"{plugin.code.file}: is not the code that this run began with")
        return settings, cast(dict[str, Source], own)

    def _load(self, family: Family, name: str, task: str | None, context: Context) -> type[Options]:
        if code := self.plugins.get(name):
            return from_code(family, code, loading.class_in(name), task)
        return loading.load(family, name, task, context)


_CONFIG = TypeAdapter(ClientConfig)


def write_client_configs(plan: Plan, folder: RunFolder) -> None:
    """Write each site's configuration into its own folder."""
    scenario = plan.scenario
    uses = uses_of(scenario)
    plugins = {use.name: use.plugin.code for use in uses if not use.plugin.installed}
    installed = tuple(use.plugin.digest for use in uses if use.plugin.installed)
    for client_index, (site, client_data) in enumerate(
        {**plan.client_data, **plan.scored_only}.items()
    ):
        settings = scenario.at_site(site).model_dump(
            mode="json", include=set(Settings.model_fields)
        )
        origins = {site} | {item.origin for items in client_data.items.values() for item in items}
        own = {
            name: data.model_dump(mode="json")
            for name, data in scenario.own_data.items()
            if name in origins
        }
        config = ClientConfig(settings, plan.steps, client_data, own, plugins, installed)
        write_text(
            folder.site(client_index, site) / CONFIG_FILE, _CONFIG.dump_json(config).decode()
        )


def read_client_config(path: Path) -> ClientConfig:
    try:
        return _CONFIG.validate_json(path.read_bytes())
    except ValueError:
        raise InputError(f"{path}: is damaged") from None


def read_client_configs(folder: RunFolder) -> list[ClientConfig]:
    """Read every site's configuration, in site order."""
    paths = folder.private.glob(f"sites/*/{CONFIG_FILE}")
    client_indices = {int(path.parent.name.partition("-")[0]): path for path in paths}
    return [
        read_client_config(client_indices[client_index]) for client_index in sorted(client_indices)
    ]
