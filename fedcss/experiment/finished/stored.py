"""A finished run, opened again: its scenario, its model, and if need be its data."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.planning.plans import Planner
from fedcss.experiment.planning.plugin_code import PluginCode
from fedcss.experiment.planning.plugins import code_of, from_code
from fedcss.experiment.running.folders import stored_scenario, with_the_same_data
from fedcss.experiment.running.format_one import from_client_configs
from fedcss.experiment.running.trust import is_trusted
from fedcss.method.protocol import Predictor
from fedcss.scenario.options import Options, unknown
from fedcss.scenario.schema import Scenario
from fedcss.store.run_folder import RunFolder


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    summary: dict[str, Any]
    trust: bool = False

    @staticmethod
    def open(path: str | Path, *, trust: bool = False) -> "StoredRun":
        folder = RunFolder(Path(path).expanduser())
        if not (summary := folder.read_summary()):
            raise InputError(f"{path}: not a run folder, as it has no summary.json")
        if summary["status"] != "complete":
            raise InputError(f"{path}: the run is {summary['status']}; run it again to finish it")
        return StoredRun(folder, summary, trust)

    @cached_property
    def scenario(self) -> Scenario:
        """The run's scenario. Reading it runs its plug-in, if that is trusted."""
        if not (scenario := stored_scenario(self.folder, self._load_plug_in)):
            cause = "not valid here; `fedcss check` on it says why"
            raise InputError(f"{self.folder.scenario}: {cause}")
        code, ran = code_of(scenario.strategy), self.folder.identity().get("code_digest")
        if code and ran and code.digest != ran and not scenario.strategy.file:
            raise InputError(
                f"{self.folder.path}: the installed plug-in {scenario.strategy.name} has changed "
                f"since this run; install the version that is kept in {self.folder.code}"
            )
        return scenario

    def _load_plug_in(self, path: Path, task: str | None) -> type[Options]:
        code = PluginCode.read(path)
        if not (self.trust or is_trusted(self.folder, code)):
            files = ", ".join(code.sources)
            raise InputError(
                f"{self.folder.path}: this would run {files} in {path.parent}; "
                "read the code, and pass --trust-code"
            )
        return from_code(code, task)

    def write_code(self, bundle: RunFolder) -> str:
        """Copy the run's plug-in file into a bundle, and return the bundle's `strategy.name`."""
        strategy = self.scenario.strategy
        if not (strategy.file and (code := code_of(strategy))):
            return strategy.name
        code.write(bundle.code)
        return f"{bundle.code.name}/{code.main}"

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
            raise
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
