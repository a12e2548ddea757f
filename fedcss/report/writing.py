"""All the pages and logs of a run, and of a folder of runs."""

from collections.abc import Sequence
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL
from fedcss.report.batch_page import batch_page
from fedcss.report.comparison import Comparison
from fedcss.report.page import write_page
from fedcss.report.result import Result
from fedcss.report.run_page import run_page
from fedcss.report.statement import statement_page

PAGE = "report.html"


def write_run_report(result: Result) -> Path:
    write_page(statement_page(result), result.path / "statement.html", with_files=False)
    return write_page(run_page(result), result.path / PAGE)


def write_batch_report(folder: Path, comparison: Comparison, problems: Sequence[str]) -> Path:
    return write_page(batch_page(folder.resolve().name, comparison, problems), folder / PAGE)


def write_tensorboard(result: Result) -> None:
    """The scores of all sites together, by step."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError("--tensorboard needs `pip install 'fedcss[tensorboard]'`") from None
    folder = result.path / "tensorboard"
    for earlier in folder.glob("events.out.tfevents.*"):
        earlier.unlink()
    with SummaryWriter(str(folder)) as writer:
        for (step, site, label, metric), value in result.scores.items():
            if site == ALL:
                writer.add_scalar(f"{metric}/{label}", value, step)
