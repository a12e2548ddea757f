"""`results.csv`: the mean and spread over seeds of the runs in one folder."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL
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
    """`std` is the sample standard deviation, and blank for a single run."""
    rows = []
    for name, results in series.items():
        scores = defaultdict(list)
        for row in (row for result in results for row in result.rows("metrics")):
            if row["site"] == ALL:
                scores[int(row["step"]), row["class"], row["metric"]].append(float(row["value"]))
        for key, values in scores.items():
            spread = statistics.stdev(values) if len(values) > 1 else None
            rows.append((name, *key, statistics.fmean(values), spread, len(values)))
    write_csv(out / FILE, COLUMNS, rows)
