"""The `fedcss` command. Each subcommand imports what it needs, so that `--help` is quick."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.console import Console

from fedcss.core.errors import InputError, RunError
from fedcss.core.start_up import preload

if TYPE_CHECKING:
    from fedcss.experiment.living.withdrawing import Cost
    from fedcss.report.result import Results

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
Renamings = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD=NEW", help="Rename or merge classes. In OLD, * stands for any text."),
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Backend = Annotated[
    Literal["ray", "serial"], typer.Option(help="serial gives the same result in one process.")
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the plug-in of a run that you did not make here.")
]


@app.command()
def init(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FOLDER...", help="Folders of data, or manifests. By default, this one."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="The new scenario file.")] = Path("scenario.yaml"),
    external: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="The data of a site that is scored and takes no part."),
    ] = None,
    rename: Renamings = None,
) -> None:
    """Write a commented scenario for your own data, of one data set or several."""
    with _exit_status():
        from fedcss import api

        path = api.init(folders or ".", out, external=external or (), rename=_new_names(rename))
        console.print(f"Wrote {path}. Next: fedcss check {out}", soft_wrap=True)


@app.command()
def run(
    scenarios: Scenarios,
    out: Annotated[Path, typer.Option(help="Each run goes to a folder below this.")] = Path("runs"),
    assignments: Assignments = None,
    backend: Backend = "ray",
    ray_address: Annotated[
        str | None, typer.Option(help="Attach to this Ray cluster instead of starting Ray.")
    ] = None,
    from_run: Annotated[
        Path | None,
        typer.Option("--from", metavar="RUN", help="Take over this finished run's steps."),
    ] = None,
) -> None:
    """Run scenarios. Running again resumes them, and skips what is complete."""
    with _exit_status():
        from fedcss import api
        from fedcss.scenario.document import parse_assignments

        overrides = parse_assignments(assignments or [])
        try:
            results = api.run(
                scenarios,
                out,
                overrides=overrides,
                backend=backend,
                ray_address=ray_address,
                from_run=from_run,
            )
        except api.BatchError as error:
            _print_results(error.results, out)
            raise
        _print_results(results, out)


@app.command()
def withdraw(
    run: Run,
    site: Annotated[str, typer.Option(help="The site to take out.")],
    out: Annotated[Path, typer.Option(help="A new folder for the run without it.")],
    yes: Annotated[bool, typer.Option("--yes", help="Train again without asking.")] = False,
    backend: Backend = "ray",
    trust_code: TrustCode = False,
) -> None:
    """Make the run as it would have been without one site. The original stays as it is."""
    with _exit_status():
        from fedcss import api
        from fedcss.report import terminal

        confirm = None if yes else _confirm
        result = api.withdraw(
            run, site, out, confirm=confirm, backend=backend, trust_code=trust_code
        )
        if result.summary["status"] == "complete":
            console.print(terminal.scores_table(result))
        console.print(f"The run without {site} is in {out}", soft_wrap=True)


@app.command()
def check(
    scenarios: Scenarios,
    assignments: Assignments = None,
    overlays: Annotated[
        Path | None, typer.Option(help="Draw labels over some images, in this folder.")
    ] = None,
) -> None:
    """Validate scenarios and their data, and show what arrives where, without training."""
    with _exit_status():
        from fedcss import api
        from fedcss.report import terminal
        from fedcss.scenario.document import parse_assignments

        plans = api.check(scenarios, parse_assignments(assignments or []))
        for plan in plans[: 1 if len(plans) > terminal.MOST_DETAILED else None]:
            console.print(terminal.timeline_table(plan), terminal.counts_table(plan))
            for note in terminal.notes(plan):
                console.print(note, soft_wrap=True)
            for sheet in api.overlays(plan, overlays) if overlays else ():
                console.print(f"Wrote {sheet}", soft_wrap=True)
        console.print(f"{len(plans)} run{'s' * (len(plans) > 1)}:")
        for plan in plans:
            console.print(f"  {plan.scenario.name}", soft_wrap=True)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run, or a folder of runs.")],
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric", metavar="NAME", help="A column of the comparison. The first is tested."
        ),
    ] = None,
    pictures: Annotated[
        bool, typer.Option("--pictures", help="Draw predictions and replay, under private/.")
    ] = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write TensorBoard logs too.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Rebuild the pages, tables and plots, without training."""
    with _exit_status():
        from fedcss import api

        page = api.write_report(
            folder,
            metrics=metrics or (),
            pictures=pictures,
            tensorboard=tensorboard,
            trust_code=trust_code,
        )
        console.print(f"Wrote {page}", soft_wrap=True)


@app.command()
def audit(
    run: Run,
    observer: Annotated[
        Literal["server", "site", "holder"] | None, typer.Option(help="By default, all three.")
    ] = None,
    unit: Annotated[
        Literal["image", "group"], typer.Option(help="What is a member or not.")
    ] = "group",
    references: Annotated[
        bool, typer.Option(help="Repeat a run of networks twice, for a stronger test.")
    ] = True,
    perceptual: Annotated[
        bool, typer.Option("--perceptual", help="Add SIFID and LPIPS, which download weights.")
    ] = False,
    backend: Backend = "ray",
    trust_code: TrustCode = False,
) -> None:
    """Measure what a run leaked, and add that to its report."""
    with _exit_status():
        from fedcss import api
        from fedcss.report import terminal

        observers = [observer] if observer else []
        found = api.audit_run(
            run,
            observers,
            unit,
            references=references,
            perceptual=perceptual,
            backend=backend,
            trust_code=trust_code,
        )
        console.print(*terminal.audit_output(found), sep="\n")
        console.print(
            f"Wrote {run / 'audit.json'}; the rest is in {run / 'report.html'}", soft_wrap=True
        )


@app.command()
def predict(
    run: Run,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGES...", help="Files or folders.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    site: Annotated[str | None, typer.Option(help="Whose model, if each site has one.")] = None,
    trust_code: TrustCode = False,
    pixel_range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The values of black and white in deep images."),
    ] = None,
) -> None:
    """Write masks or class probabilities for new images."""
    with _exit_status():
        from fedcss import api

        table = api.predict(
            run, images, out, site=site, trust_code=trust_code, pixel_range=pixel_range
        )
        console.print(f"Wrote {table}", soft_wrap=True)


@app.command()
def evaluate(
    run: Run,
    data: Annotated[
        Path, typer.Option(metavar="SOURCE", help="A folder of data, a manifest or a scenario.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the tables; by default <run>-on-<data>.")
    ] = None,
    site: Annotated[str | None, typer.Option(help="Whose model, if each site has one.")] = None,
    rename: Renamings = None,
    trust_code: TrustCode = False,
) -> None:
    """Score a run or a bundle on new labelled data."""
    with _exit_status():
        from fedcss import api
        from fedcss.report.evaluation import evaluation_table

        names = _new_names(rename)
        result = api.evaluate(run, data, out, site=site, rename=names, trust_code=trust_code)
        console.print(evaluation_table(result))
        console.print(
            f"Every score, with its interval, is in {result.path / 'metrics.csv'}", soft_wrap=True
        )


@app.command()
def export(
    run: Run,
    out: Annotated[
        Path | None, typer.Option(help="A new folder; by default <run name>-bundle.")
    ] = None,
    onnx: Annotated[bool, typer.Option("--onnx", help="Add the model as ONNX.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Write a bundle without images, generators or identifiers."""
    with _exit_status():
        from fedcss import api

        bundle = api.export(run, out, onnx=onnx, trust_code=trust_code)
        console.print(f"Wrote {bundle}", soft_wrap=True)


@app.command()
def pretrain(
    source: Annotated[str, typer.Argument(help="A folder of public images, or a scenario.")],
    out: Annotated[Path, typer.Option(help="A new .safetensors file.")],
    whitening: Annotated[
        int | None, typer.Option(min=1, help="Fit a whitening with this many components.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Train a feature extractor, or fit a whitening, on public images."""
    with _exit_status():
        from fedcss import api
        from fedcss.scenario.document import parse_assignments

        api.pretrain(
            source, out, whitening=whitening, overrides=parse_assignments(assignments or [])
        )
        keys = "model.whitening.file" if whitening else "model.backbone, with model.architecture"
        console.print(f"Wrote {out}. Name it in a scenario as {keys}.", soft_wrap=True)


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
    """List the shipped scenarios, and the members of every family of plug-in."""
    with _exit_status():
        from fedcss import api
        from fedcss.report.terminal import table

        for family, offers in groupby(api.offers(), key=lambda offer: offer.family):
            rows = ((offer.name, offer.task, offer.description) for offer in offers)
            console.print(table("", (family, "task", ""), rows, text=3))


def _new_names(renamings: list[str] | None) -> dict[str, str]:
    names = {}
    for renaming in renamings or ():
        old, _, new = renaming.rpartition("=")
        if not (old and new):
            raise InputError(f"--rename {renaming}: expected OLD=NEW")
        names[old] = new
    return names


def _confirm(cost: "Cost") -> bool:
    """Ask at a terminal. A script goes ahead, unless that would spend privacy for good."""
    typer.echo(cost.text, err=True)
    if sys.stdin.isatty():
        return typer.confirm("Go ahead?", err=True)
    if cost.spends_privacy:
        raise InputError("this spends more of the other sites' privacy; pass --yes to go ahead")
    return True


def _print_results(results: "Results", out: Path) -> None:
    from fedcss.experiment.finished.series import complete_runs, into_series
    from fedcss.report import terminal
    from fedcss.report.comparison import Comparison

    if not results:
        return
    readable, _ = complete_runs(result.path for result in results)
    console.print(*terminal.results_output(Comparison(into_series(readable))), sep="\n")
    folder = out / results[0].path.name if len(results) == 1 else out
    console.print(f"Results are in {folder}; open {folder / 'report.html'}", soft_wrap=True)


@contextmanager
def _exit_status() -> Iterator[None]:
    """2 for bad input and 1 for any other failure, each with a message and no traceback."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # A background job starts with SIGINT ignored.
        signal.signal(stop, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name need not suit the locale.
    try:
        preload("fedcss.api")
        yield
    except (InputError, RunError) as error:
        typer.echo("\n".join(f"error: {line}" for line in str(error).splitlines()), err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except OSError as error:
        typer.echo(f"error: {error.filename}: {error.strerror}", err=True)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes from the last finished round.", err=True)
        raise typer.Exit(1) from None
