"""The Python entry points. The commands are thin wrappers around them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError, RunError
from fedcss.engine.events import Note
from fedcss.engine.plan import Plan
from fedcss.experiment import lookup
from fedcss.experiment.batch import Backend, run_batch
from fedcss.experiment.bundle import write_bundle
from fedcss.experiment.planning import Reference, plan_runs
from fedcss.experiment.series import complete_series
from fedcss.report.batch import check_results_file, write_results
from fedcss.report.progress import progress_display
from fedcss.report.result import Result, Results
from fedcss.report.terminal import notes
from fedcss.scenario.schema import Scenario

Scenarios = Reference | Iterable[Reference]
"""Files, folders of files, shipped names or loaded scenarios: one, or several."""


class BatchError(RunError):
    """Some runs failed. `results` holds those that are complete."""

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results


@dataclass(frozen=True)
class Offer:
    """Something that can be picked by name."""

    family: str
    name: str
    task: str
    description: str


def load_scenario(scenario: str | Path, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Read and check a file or shipped name that describes one run."""
    return _only(scenario, check(scenario, overrides)).scenario


def check(scenarios: Scenarios, overrides: Mapping[str, Any] | None = None) -> list[Plan]:
    """Validate scenarios and their data without training, and return the plan of each run."""
    return plan_runs(_several(scenarios), overrides or {})


def run(
    scenarios: Scenarios,
    out: str | Path = "runs",
    *,
    overrides: Mapping[str, Any] | None = None,
    backend: Backend = "ray",
    ray_address: str | None = None,
    progress: bool = True,
) -> Results:
    """Run scenarios, each in `out/<run name>/`. What is complete is skipped; the rest resumes.

    Raises an InputError for bad input, and a BatchError if a run fails for another reason.
    """
    out = Path(out).expanduser()
    plans = plan_runs(
        _several(scenarios), overrides or {}, where="cluster" if ray_address else "local"
    )
    check_results_file(out)
    with progress_display(len(plans), quiet=not progress) as notify:
        for plan in plans:
            for note in notes(plan):
                notify(Note(plan.scenario.name, note))
        ended = run_batch(plans, out, backend, ray_address, notify)
    results = Results(Result(job.folder.path) for job, outcome in ended if not outcome.problems)
    failures = [outcome for _, outcome in ended if outcome.problems]
    problems = [f"{outcome.run}: {problem}" for outcome in failures for problem in outcome.problems]
    if results:
        write_results(out, complete_series(sorted(out.iterdir())))
    if failures and all(outcome.bad_input for outcome in failures):
        raise InputError(*problems)
    if failures:
        raise BatchError("\n".join(problems), results)
    return results


def deploy(
    scenario: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None
) -> None:
    """Write a Flower app that runs a scenario on a real SuperLink. No data is needed here."""
    plans = plan_runs([scenario], overrides or {}, where="deployed")
    write_bundle(_only(scenario, plans), Path(out))


def offers() -> list[Offer]:
    """The shipped scenarios, and all that a scenario can pick by name."""
    return [Offer(*row) for row in lookup.descriptions()]


def _only(scenario: str | Path, plans: list[Plan]) -> Plan:
    if len(plans) > 1:
        raise InputError(f"{scenario}: describes {len(plans)} runs, where one is needed")
    return plans[0]


def _several(scenarios: Scenarios) -> Iterable[Reference]:
    return [scenarios] if isinstance(scenarios, str | Path | Scenario) else scenarios
