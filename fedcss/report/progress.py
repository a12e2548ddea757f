"""Progress bars on a terminal, and plain lines anywhere else."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.table import Column
from rich.text import Text

from fedcss.engine.events import Event, Note, Notify, Progress


@contextmanager
def progress_display(runs: int, *, quiet: bool) -> Iterator[Notify]:
    """Yield the function that shows events, on standard error."""
    console = Console(stderr=True, quiet=quiet)
    bars = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False, table_column=Column(max_width=40)),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.fields[activity]}", markup=False),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    overall = bars.add_task("runs", total=runs, activity=f"0 of {runs} ended")
    tasks: dict[str, progress.TaskID] = {}

    def say(run: str, text: str, style: str = "") -> None:
        console.print(Text(f"{run}: {text}", style), soft_wrap=True)

    def show(event: Event) -> None:
        if isinstance(event, Progress):
            if event.run not in tasks:
                tasks[event.run] = bars.add_task(event.run, total=event.total, activity="")
            bars.update(tasks[event.run], completed=event.done, activity=event.activity)
            if bars.disable:
                say(event.run, event.activity)
        elif isinstance(event, Note):
            say(event.run, event.text, "yellow")
        else:
            if event.run in tasks:
                bars.remove_task(tasks.pop(event.run))
                say(event.run, "failed" if event.problems else "complete")
            ended = int(bars.tasks[0].completed) + 1
            bars.update(overall, completed=ended, activity=f"{ended} of {runs} ended")

    with bars:
        yield show
