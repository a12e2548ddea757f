"""What each simulated site is told before a run, as a file in its own folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from fedcss.core.errors import InputError
from fedcss.data.partition import ClientData
from fedcss.engine.plan import Plan
from fedcss.experiment.planning.plugin_code import PluginCode
from fedcss.experiment.planning.plugins import code_of
from fedcss.scenario.settings import Settings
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
    own_data: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The keys of each source of its images, apart from the scenario's."""
    code: PluginCode | None = None
    """The plug-in as it was when the run was planned."""


_CONFIG = TypeAdapter(ClientConfig)


def write_client_configs(plan: Plan, folder: RunFolder) -> None:
    scenario = plan.scenario
    for client_index, (site, holdings) in enumerate(plan.holdings.items()):
        settings = scenario.at_site(site).model_dump(
            mode="json", include=set(Settings.model_fields)
        )
        origins = {site} | {item.origin for items in holdings.items.values() for item in items}
        own = {
            name: data.model_dump(mode="json")
            for name, data in scenario.own_data.items()
            if name in origins
        }
        config = ClientConfig(settings, plan.steps, holdings, own, code_of(scenario.strategy))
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
