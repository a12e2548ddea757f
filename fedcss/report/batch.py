"""`results.csv`: the scores of each series in one folder."""

from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.report.comparison import SCORE_COLUMNS, Comparison
from fedcss.store.files import write_csv

FILE = "results.csv"
SIGNATURE = b"series,step,class,metric,mean,std,runs"
"""How the file has begun in every version."""


def check_results_file(out: Path) -> None:
    """Refuse to replace a table of the same name that fedcss did not write."""
    path = out / FILE
    if path.is_file() and not path.read_bytes().startswith(SIGNATURE):
        raise InputError(f"{path}: would be overwritten, but is not fedcss's; use another --out")


def write_results(out: Path, comparison: Comparison) -> None:
    """Write the table of all series' scores."""
    write_csv(out / FILE, SCORE_COLUMNS, comparison.score_rows())
