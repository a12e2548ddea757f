"""The `fedcss` command. Each subcommand imports what it needs, so that `--help` is quick."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.console import Console

from fedcss.core.errors import InputError, RunError

if TYPE_CHECKING:
    from fedcss.report.result import Results

MOST_DETAILED = 4
"""In a larger batch, runs are not shown one by one."""

app = typer.Typer(
    help="Simulate hospitals that learn together while new classes arrive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
console = Console(markup=False, highlight=False, emoji=False)

Scenarios = Annotated[
    list[str],
    typer.Argument(metavar="SCENARIO...", help="Files, folders of files or shipped names."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a dotted key, such as seed=1."),
]


@app.command()
def run(
    scenarios: Scenarios,
    out: Annotated[Path, typer.Option(help="Each run goes to a folder below this.")] = Path("runs"),
    assignments: Assignments = None,
    backend: Annotated[
        Literal["ray", "serial"], typer.Option(help="serial gives the same result in one process.")
    ] = "ray",
    ray_address: Annotated[
        str | None, typer.Option(help="Attach to this Ray cluster instead of starting Ray.")
    ] = None,
) -> None:
    """Run scenarios. Running again resumes them, and skips what is complete."""
    with _exit_status():
        from fedcss import api
        from fedcss.scenario.document import parse_assignments

        overrides = parse_assignments(assignments or [])
        try:
            results = api.run(
                scenarios, out, overrides=overrides, backend=backend, ray_address=ray_address
            )
        except api.BatchError as error:
            _print_results(error.results, out)
            raise
        _print_results(results, out)


@app.command()
def check(scenarios: Scenarios, assignments: Assignments = None) -> None:
    """Validate scenarios and their data, and show what arrives where, without training."""
    with _exit_status():
        from fedcss import api
        from fedcss.report import terminal
        from fedcss.scenario.document import parse_assignments

        plans = api.check(scenarios, parse_assignments(assignments or []))
        for plan in plans[: 1 if len(plans) > MOST_DETAILED else None]:
            console.print(terminal.timeline_table(plan), terminal.counts_table(plan))
            for note in terminal.notes(plan):
                console.print(note)
        console.print(f"{len(plans)} run{'s' * (len(plans) > 1)}:")
        for plan in plans:
            console.print(f"  {plan.scenario.name}", soft_wrap=True)


@app.command()
def deploy(
    scenario: Annotated[str, typer.Argument(help="A file or a shipped name.")],
    out: Annotated[Path, typer.Option(help="A new folder for the app.")],
    assignments: Assignments = None,
) -> None:
    """Write a Flower app that runs a scenario on a real SuperLink with SuperNodes."""
    with _exit_status():
        from fedcss import api
        from fedcss.scenario.document import parse_assignments

        api.deploy(scenario, out, parse_assignments(assignments or []))
        console.print(f"Wrote {out}. Start it with: flwr run {out} CONNECTION", soft_wrap=True)


@app.command("list")
def list_offers() -> None:
    """List the shipped scenarios, strategies and data formats."""
    from fedcss import api
    from fedcss.report.terminal import table

    for family, offers in groupby(api.offers(), key=lambda offer: offer.family):
        rows = ((offer.name, offer.task, offer.description) for offer in offers)
        console.print(table("", (family, "task", ""), rows, text=3))


def _print_results(results: "Results", out: Path) -> None:
    from fedcss.experiment.series import complete_series
    from fedcss.report import terminal

    if not results:
        return
    for result in results if len(results) <= MOST_DETAILED else ():
        console.print(terminal.scores_table(result))
    if len(results) > 1:
        console.print(terminal.series_table(complete_series(result.path for result in results)))
    console.print(f"Results are in {out / results[0].path.name if len(results) == 1 else out}")


@contextmanager
def _exit_status() -> Iterator[None]:
    """2 for bad input and 1 for any other failure, each with a message and no traceback."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # A background job starts with SIGINT ignored.
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    except (InputError, RunError) as error:
        typer.echo("\n".join(f"error: {line}" for line in str(error).splitlines()), err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes from the last finished round.", err=True)
        raise typer.Exit(1) from None
