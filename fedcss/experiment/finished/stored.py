"""A finished run, opened again: its scenario, its model, and if need be its data."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.planning.plans import Planner
from fedcss.experiment.planning.plugins import code_digest_of, plugins_of
from fedcss.experiment.running.folders import keeps_split, stored_scenario, with_the_same_data
from fedcss.experiment.running.format_one import from_client_configs
from fedcss.experiment.running.stored_split import stored_plan
from fedcss.experiment.running.trust import if_trusted
from fedcss.method.protocol import Predictor
from fedcss.scenario.options import unknown
from fedcss.scenario.schema import Scenario
from fedcss.store.run_folder import UNSCORED, RunFolder


@dataclass(frozen=True)
class StoredRun:
    """A finished run or a bundle, for the commands that use it afterwards. Make one by `open`."""

    folder: RunFolder
    summary: dict[str, Any]
    trust: bool = False

    @staticmethod
    def open(path: str | Path, *, trust: bool = False) -> "StoredRun":
        folder = RunFolder(Path(path).expanduser())
        if not (summary := folder.read_summary()):
            if inside := min(folder.path.glob("*/summary.json"), default=None):
                raise InputError(f"{path}: is a folder of runs; name one, such as {inside.parent}")
            raise InputError(f"{path}: not a run folder, as it has no summary.json")
        if summary["status"] not in ("complete", UNSCORED):
            raise InputError(f"{path}: the run is {summary['status']}; run it again to finish it")
        return StoredRun(folder, summary, trust)

    @cached_property
    def scenario(self) -> Scenario:
        """The run's scenario. Reading it runs its plug-ins, if they are trusted."""
        if not (
            scenario := stored_scenario(self.folder, if_trusted(self.folder, trust=self.trust))
        ):
            cause = "not valid here; `fedcss check` on it says why"
            raise InputError(f"{self.folder.scenario}: {cause}")
        installed = [one.attribute for one in plugins_of(scenario).values() if one.installed]
        ran = self.folder.identity().get("code_digest")
        if installed and ran and code_digest_of(scenario) != ran:
            raise InputError(
                f"{self.folder.path}: the installed plug-in {' or '.join(installed)} has changed "
                f"since this run; install the version that is kept in the run's code/"
            )
        return scenario

    def plan(self) -> Plan:
        """Plan the run again, with the very images that it ran on."""
        if not self.folder.private.is_dir():
            raise InputError(
                f"{self.folder.path}: has no private/, which this needs; use the original run"
            )
        scenario = self.scenario
        try:
            today = Planner("cluster").plan_of(scenario, str(self.folder.scenario))
        except InputError:
            if self.summary["format"] == 1 and (plan := from_client_configs(scenario, self.folder)):
                return plan
            if not keeps_split(self.summary):
                raise
            today = stored_plan(scenario, self.folder)  # A withdrawn site's files may be gone.
        if not (plan := with_the_same_data(today, self.folder)):
            raise InputError(f"{self.folder.path}: the data or weights have changed since it ran")
        return plan

    def model_file(self, site: str | None) -> Path:
        if self.folder.model.is_file() or not (sites := self.summary.get("sites")):
            return self.folder.model
        if site not in sites:
            advice = (
                unknown("site", site, sites)
                if site
                else f"pick one of {', '.join(sites)} with --site"
            )
            raise InputError(f"{self.folder.path}: each site has a model of its own; {advice}")
        return self.folder.own_model(str(site))

    def predictor(self, site: str | None) -> Predictor:
        from fedcss.store.arrays import load_arrays

        classes, model = tuple(self.summary["classes"]), load_arrays(self.model_file(site))
        return strategy_of(self.scenario).predictor(self.scenario, model, classes)
