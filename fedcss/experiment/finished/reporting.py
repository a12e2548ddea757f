"""When reports are written: as each run ends, after a batch, and on request.

No image is read, and none of a run's code is run, unless pictures are asked for.
"""

from collections.abc import Sequence
from pathlib import Path

from fedcss.core.errors import InputError, RunError
from fedcss.engine.events import Event, Note, Notify, Outcome
from fedcss.experiment.finished.series import complete_runs, into_series
from fedcss.experiment.finished.stored import StoredRun
from fedcss.report.batch import check_results_file, write_results
from fedcss.report.comparison import Comparison
from fedcss.report.result import Result
from fedcss.store.files import file_name
from fedcss.store.run_folder import RunFolder


def reporting_each(out: Path, notify: Notify) -> Notify:
    """Passes events on, and gives each run that is complete its report if it has none."""

    def report_and_notify(event: Event) -> None:
        if isinstance(event, Outcome) and not event.problems:
            from fedcss.report.writing import PAGE, write_run_report

            if not ((folder := out / file_name(event.run)) / PAGE).exists():
                try:
                    write_run_report(Result(folder).checked())
                except (InputError, RunError) as error:
                    notify(Note(event.run, f"no report: {error}"))
        notify(event)

    return report_and_notify


def report_batch(out: Path, notify: Notify) -> None:
    """Write `results.csv` and the page of all runs, and name whatever could not be read."""
    results, problems = complete_runs(sorted(out.iterdir()))
    try:
        _write_batch(out, Comparison(into_series(results)), problems)
    except InputError as error:
        problems += error.problems
    for problem in problems:
        notify(Note(out.name, problem))


def rebuild_reports(
    folder: Path,
    metrics: Sequence[str] = (),
    *,
    pictures: bool,
    tensorboard: bool,
    trust: bool = False,
) -> Path:
    """Returns the page of the run, or of the whole folder.

    A damaged run raises an InputError, but only once all the other runs have their reports.
    """
    from fedcss.report import writing

    def rebuild(result: Result) -> Path:
        page = writing.write_run_report(result)
        if tensorboard:
            writing.write_tensorboard(result)
        if pictures:
            from fedcss.experiment.finished.pictures import write_run_pictures

            write_run_pictures(StoredRun.open(result.path, trust=trust))
        return page

    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}")
    results, problems = complete_runs(_inside(folder))
    if not (results or problems):
        if metrics:
            raise InputError(f"--metric: is for a comparison, so give the folder above {folder}")
        return rebuild(Result(StoredRun.open(folder).folder.path).checked())
    check_results_file(folder)
    comparison, failures = Comparison(into_series(results), metrics), list(problems)
    for result in results:
        try:
            rebuild(result)
        except InputError as error:
            failures += error.problems
    page = _write_batch(folder, comparison, problems)
    if failures:
        raise InputError(*dict.fromkeys(failures))
    return page


def compare_runs(paths: Sequence[Path], metrics: Sequence[str]) -> Comparison:
    """Compare runs, and the runs within folders. One that cannot be read raises an InputError."""
    if missing := [f"there is no folder {path}" for path in paths if not path.is_dir()]:
        raise InputError(*missing)
    results, problems = complete_runs(one for path in paths for one in (path, *_inside(path)))
    if problems or not results:
        raise InputError(*problems or [f"no complete run is in {', '.join(map(str, paths))}"])
    return Comparison(into_series(results), metrics)


def _inside(folder: Path) -> list[Path]:
    """List what may be runs within a folder that is no run itself."""
    return [] if RunFolder(folder).read_summary() else sorted(folder.iterdir())


def _write_batch(folder: Path, comparison: Comparison, problems: Sequence[str]) -> Path:
    from fedcss.report.writing import write_batch_report

    write_results(folder, comparison)
    unplaced = [problem.replace(f"{folder}/", "") for problem in problems]  # The page is public.
    return write_batch_report(folder, comparison, unplaced)
