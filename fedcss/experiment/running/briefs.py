"""What each simulated site is told before a run, as a file in its own folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from fedcss.core.errors import InputError
from fedcss.data.partition import Holdings
from fedcss.engine.plan import Plan
from fedcss.experiment.planning.plugin_code import PluginCode
from fedcss.experiment.planning.plugins import code_of
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.files import write_text
from fedcss.store.run_folder import RunFolder

BRIEF = "brief.json"


@dataclass(frozen=True)
class Brief:
    """All that a site is told. It names no other site's images."""

    settings: dict[str, Any]
    steps: tuple[Step, ...]
    holdings: Holdings
    own_data: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The keys of each source of its images, apart from the scenario's."""
    code: PluginCode | None = None
    """The plug-in as it was when the run was planned."""


_BRIEF = TypeAdapter(Brief)


def write_briefs(plan: Plan, folder: RunFolder) -> None:
    scenario = plan.scenario
    settings = scenario.model_dump(mode="json", include=set(Settings.model_fields))
    for seat, (site, holdings) in enumerate(plan.holdings.items()):
        origins = {site} | {item.origin for items in holdings.items.values() for item in items}
        own = {
            name: data.model_dump(mode="json")
            for name, data in scenario.own_data.items()
            if name in origins
        }
        brief = Brief(settings, plan.steps, holdings, own, code_of(scenario.strategy))
        write_text(folder.site(seat, site) / BRIEF, _BRIEF.dump_json(brief).decode())


def read_brief(path: Path) -> Brief:
    try:
        return _BRIEF.validate_json(path.read_bytes())
    except ValueError:
        raise InputError(f"{path}: is damaged") from None


def read_briefs(folder: RunFolder) -> list[Brief]:
    """Read every site's brief, in site order."""
    paths = folder.private.glob(f"sites/*/{BRIEF}")
    seats = {int(path.parent.name.partition("-")[0]): path for path in paths}
    return [read_brief(seats[seat]) for seat in sorted(seats)]
