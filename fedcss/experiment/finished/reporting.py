"""When reports are written: as each run ends, after a batch, and on request."""

from pathlib import Path

from fedcss.core.errors import InputError, RunError
from fedcss.engine.events import Event, Note, Notify, Outcome
from fedcss.experiment.finished.series import complete_series
from fedcss.experiment.finished.stored import StoredRun
from fedcss.report.batch import check_results_file, write_results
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
                    write_run_report(Result(folder))
                except (InputError, RunError) as error:
                    notify(Note(event.run, f"no report: {error}"))
        notify(event)

    return report_and_notify


def report_batch(out: Path, notify: Notify) -> None:
    from fedcss.report.writing import write_batch_report

    write_results(out, series := complete_series(sorted(out.iterdir())))
    try:
        write_batch_report(out, series)
    except InputError as error:
        notify(Note(out.name, str(error)))


def rebuild_reports(folder: Path, *, pictures: bool, tensorboard: bool) -> Path:
    """Returns the page of the run, or of the whole folder."""
    from fedcss.experiment.finished.pictures import write_run_pictures
    from fedcss.report import writing

    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}")
    series = {} if RunFolder(folder).read_summary() else complete_series(sorted(folder.iterdir()))
    for path in [result.path for results in series.values() for result in results] or [folder]:
        run = StoredRun.open(path)
        page = writing.write_run_report(Result(path))
        if tensorboard:
            writing.write_tensorboard(Result(path))
        if pictures:
            write_run_pictures(run)
    if not series:
        return page
    check_results_file(folder)
    write_results(folder, series)
    return writing.write_batch_report(folder, series)
