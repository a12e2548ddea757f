"""`results.csv`: the mean and spread of each series in one folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL
from fedcss.report.repeats import Repeats
from fedcss.report.result import Result
from fedcss.store.files import write_csv

FILE = "results.csv"
COLUMNS = ("series", "step", "class", "metric", "mean", "std", "runs")


def check_results_file(out: Path) -> None:
    """Refuse to replace a table of the same name that fedcss did not write."""
    path = out / FILE
    if path.is_file() and not path.read_bytes().startswith(",".join(COLUMNS).encode()):
        raise InputError(f"{path}: would be overwritten, but is not fedcss's; use another --out")


def write_results(out: Path, series: Mapping[str, Sequence[Result]]) -> None:
    """`mean`, `std` and `runs` are of the independent repeats. One alone has a blank `std`."""
    rows = []
    for name, results in series.items():
        repeats = Repeats(results)
        keys = dict.fromkeys(key for result in results for key in result.scores if key[1] == ALL)
        for step, _, label, metric in keys:
            if found := repeats.score(label, metric, step):
                rows.append((name, step, label, metric, found.mean, found.std, len(found.values)))
    write_csv(out / FILE, COLUMNS, rows)
