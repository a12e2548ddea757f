"""The Python entry points. The commands are thin wrappers around them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fedcss.core.errors import InputError, RunError
from fedcss.engine.events import Note
from fedcss.engine.plan import Plan
from fedcss.experiment.finished.reporting import (
    compare_runs,
    rebuild_reports,
    report_batch,
    reporting_each,
)
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.planning import lookup
from fedcss.experiment.planning.plans import Reference, plan_one, plan_runs
from fedcss.experiment.running.batch import Backend, check_backend, run_batch
from fedcss.experiment.running.bundle import write_bundle
from fedcss.report.batch import check_results_file
from fedcss.report.comparison import Comparison
from fedcss.report.evaluation import EvaluationResult
from fedcss.report.progress import progress_display
from fedcss.report.result import Result, Results
from fedcss.report.terminal import notes
from fedcss.scenario.options import as_list
from fedcss.scenario.schema import Scenario
from fedcss.store.run_folder import RunFolder

if TYPE_CHECKING:
    from fedcss.experiment.living.withdrawing import Cost

Scenarios = Reference | Iterable[Reference]
"""Files, folders of files, shipped names, dicts of keys or loaded scenarios: one, or several."""
Paths = str | Path | Iterable[str | Path]
"""One file or folder, or several."""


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


def load_scenario(scenario: Reference, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Read and check a file, shipped name or dict that describes one run."""
    return plan_one(scenario, overrides or {}).scenario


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
    from_run: str | Path | Result | None = None,
) -> Results:
    """Run scenarios, each in `out/<run name>/`. What is complete is skipped; the rest resumes.

    With `from_run`, a scenario takes over the steps of that finished run, and trains only its
    later ones. It may also be a folder of runs, in which each scenario finds its own.

    Raises an InputError for bad input, and a BatchError if a run fails for another reason.
    """
    out = Path(out).expanduser()
    plans = plan_runs(
        _several(scenarios), overrides or {}, where="cluster" if ray_address else "local"
    )
    check_results_file(out)
    with progress_display(len(plans), quiet=not progress) as show:
        for plan in plans:
            for note in notes(plan):
                show(Note(plan.scenario.name, note))
        if from_run is not None:
            from fedcss.experiment.living.continuing import continue_from

            check_backend(backend, ray_address)
            continue_from(_path(from_run), plans, out, show)
        ended = run_batch(plans, out, backend, ray_address, reporting_each(out, show))
        if any(not outcome.problems for _, outcome in ended):
            report_batch(out, show)
    results = Results(Result(job.folder.path) for job, outcome in ended if not outcome.problems)
    failures = [outcome for _, outcome in ended if outcome.problems]
    problems = [f"{outcome.run}: {problem}" for outcome in failures for problem in outcome.problems]
    if failures and all(outcome.bad_input for outcome in failures):
        raise InputError(*problems)
    if failures:
        raise BatchError("\n".join(problems), results)
    return results


def withdraw(
    run: str | Path | Result,
    site: str,
    out: str | Path,
    *,
    confirm: "Callable[[Cost], bool] | None" = None,
    backend: Backend = "ray",
    progress: bool = True,
    trust_code: bool = False,
) -> Result:
    """Make, in the new folder `out`, the run as it would have been without one of its sites.

    Statistics are joined again from the stored sums, and networks are trained again from the site's
    first step. Before any training, `confirm` is given its cost, and may return False to stop.
    """
    from fedcss.experiment.living import withdrawing

    check_backend(backend, None)
    folder = RunFolder(_path(out).absolute())
    withdrawal = withdrawing.prepare(RunFolder(_path(run)), site, folder, trust=trust_code)
    cost = withdrawal.cost if withdrawal else None
    if confirm and cost and cost.rounds and not confirm(cost):
        raise RunError("the withdrawal was not confirmed, and nothing was written")
    with progress_display(1, quiet=not progress) as show:
        if cost and not (confirm and cost.rounds):
            show(Note(folder.path.name, cost.text))
        withdrawing.carry_out(withdrawal, folder, backend, show, trust=trust_code)
    return Result(folder.path)


def init(
    folder: Paths = ".",
    out: str | Path = "scenario.yaml",
    *,
    external: Paths = (),
    rename: Mapping[str, str] | None = None,
) -> Path:
    """Look at folders of data, or at manifests, and write a scenario that runs on all of them.

    Those in `external` become sites that are only scored. `rename` gives classes new names.
    """
    from fedcss.experiment.planning.starter import write_starter

    return write_starter(_paths(folder), _paths(external), rename or {}, _path(out))


def overlays(plan: Plan, out: str | Path) -> list[Path]:
    """Draw the labels of a checked scenario over some of its images, one sheet for each site."""
    from fedcss.experiment.finished.pictures import write_overlays

    return write_overlays(plan, _path(out))


def write_report(
    folder: str | Path,
    *,
    metrics: str | Sequence[str] = (),
    pictures: bool = False,
    tensorboard: bool = False,
    trust_code: bool = False,
) -> Path:
    """Rebuild the pages, tables and plots of a run or of a folder of runs, without training.

    `metrics` picks the columns of a folder's comparison, of which the first is also tested.
    """
    return rebuild_reports(
        _path(folder),
        as_list(metrics),
        pictures=pictures,
        tensorboard=tensorboard,
        trust=trust_code,
    )


def compare(
    runs: str | Path | Result | Iterable[str | Path | Result], metric: str | None = None
) -> Comparison:
    """Pool the folds and seeds of runs or folders of runs, and test their series pair by pair.

    The tests are on `metric`, by default the task's main one. Nothing is written.
    """
    places = [runs] if isinstance(runs, str | Path | Result) else runs
    return compare_runs([_path(one) for one in places], [metric] if metric else [])


def audit_run(
    run: str | Path | Result,
    observers: Sequence[Literal["server", "site", "holder"]] = (),
    unit: Literal["image", "group"] = "group",
    *,
    references: bool = True,
    perceptual: bool = False,
    backend: Backend = "ray",
    progress: bool = True,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Measure what a run leaked, by default to every observer. Returns what audit.json holds."""
    from fedcss.experiment.finished import auditing

    if not set(observers) <= {"server", "site", "holder"} or unit not in ("image", "group"):
        raise InputError("the observers are server, site and holder, and the unit image or group")
    stored = StoredRun.open(_path(run), trust=trust_code)
    with progress_display(2, quiet=not progress) as show:
        trainer = backend if references else None
        found = auditing.audit_run(stored, observers, unit, trainer, show, perceptual=perceptual)
    write_report(stored.folder.path)
    return found


def predict(
    run: str | Path | Result,
    images: Paths,
    out: str | Path,
    *,
    site: str | None = None,
    trust_code: bool = False,
    pixel_range: tuple[float, float] | None = None,
) -> Path:
    """Write masks or class probabilities for files or folders of images. Returns their table.

    `pixel_range` gives the values of black and white, if they differ from the run's own images'.
    """
    stored = StoredRun.open(_path(run), trust=trust_code)
    from fedcss.experiment.finished import predicting

    with progress_display(1, quiet=False) as show:
        return predicting.predict(stored, _paths(images), _path(out), site, show, pixel_range)


def evaluate(
    run: str | Path | Result,
    data: Reference,
    out: str | Path | None = None,
    *,
    site: str | None = None,
    rename: Mapping[str, str] | None = None,
    progress: bool = True,
    trust_code: bool = False,
) -> EvaluationResult:
    """Score a run or a bundle on labelled data: a folder, a manifest or a scenario's images.

    Classes are matched by name, after `rename`. The tables go to `out`, by default
    `<run>-on-<data>`. `site` picks a site's own model, where each has one.
    """
    stored = StoredRun.open(_path(run), trust=trust_code)
    from fedcss.experiment.finished import evaluating

    data = _path(data) if isinstance(data, str | Path) else data
    with progress_display(1, quiet=not progress) as show:
        folder = _path(out) if out else None
        return evaluating.evaluate(stored, data, folder, site, rename or {}, show)


def export(
    run: str | Path | Result,
    out: str | Path | None = None,
    *,
    onnx: bool = False,
    trust_code: bool = False,
) -> Path:
    """Write a bundle that is fit to hand to others; by default, `<run name>-bundle`."""
    from fedcss.experiment.finished import exporting

    stored = StoredRun.open(_path(run), trust=trust_code)
    return exporting.export(
        stored, _path(out or f"{stored.folder.path.resolve().name}-bundle"), onnx=onnx
    )


def pretrain(
    source: Reference,
    out: str | Path,
    *,
    whitening: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Path:
    """Train an extractor on public images or, given a number of components, fit a whitening."""
    from fedcss.experiment.running import pretraining

    with progress_display(1, quiet=not progress) as show:
        return pretraining.pretrain(source, _path(out), whitening, overrides or {}, show)


def deploy(
    scenario: Reference, out: str | Path, overrides: Mapping[str, Any] | None = None
) -> None:
    """Write a Flower app that runs a scenario on a real SuperLink. No data is needed here."""
    write_bundle(plan_one(scenario, overrides or {}, where="deployed"), Path(out))


def offers() -> list[Offer]:
    """The shipped scenarios, and all that a scenario can pick by name."""
    return [Offer(*row) for row in lookup.descriptions()]


def _path(place: str | Path | Result) -> Path:
    return place.path if isinstance(place, Result) else Path(place).expanduser()


def _paths(places: Paths) -> list[Path]:
    return list(map(_path, [places] if isinstance(places, str | Path) else places))


def _several(scenarios: Scenarios) -> Iterable[Reference]:
    return [scenarios] if isinstance(scenarios, str | Path | Scenario | Mapping) else scenarios
