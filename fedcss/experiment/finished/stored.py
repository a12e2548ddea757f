"""A finished run, opened again: its scenario, its model, and if need be its data."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.planning.plans import plan_runs
from fedcss.experiment.running.folders import stored_scenario
from fedcss.method.protocol import Predictor
from fedcss.scenario.document import read_document
from fedcss.scenario.options import unknown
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
        if scenario := stored_scenario(self.folder, trust=self.trust):
            return scenario
        name = read_document(self.folder.scenario).get("strategy", {}).get("name", "")
        if name.endswith(".py") and not self.trust:
            raise InputError(
                f"{self.folder.path}: this would run {name}; read it, and pass --trust-code"
            )
        raise InputError(f"{self.folder.scenario}: not valid here; `fedcss check` on it says why")

    def plan(self) -> Plan:
        """With the very images that it ran on."""
        if not self.folder.private.is_dir():
            raise InputError(
                f"{self.folder.path}: has no private/, which this needs; use the original run"
            )
        (plan,) = plan_runs([self.scenario], {}, where="cluster")
        if plan.data_digest != self.summary["data_digest"]:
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
