"""A run folder, opened for reading."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedcss.core.errors import InputError
from fedcss.store.files import read_csv
from fedcss.store.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

NUMBERS = {"step": int, "round": int, "bytes": int, "count": int, "value": float}


@dataclass(frozen=True)
class Result:
    """The results of one run."""

    path: Path

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        if summary := RunFolder(self.path).read_summary():
            return summary
        raise InputError(f"{self.path}: not a run folder")

    @property
    def name(self) -> str:
        return str(self.summary["name"])

    @property
    def final(self) -> dict[str, float]:
        """The test scores after the last step, in per cent."""
        return dict(self.summary["final"])

    @property
    def metrics(self) -> "pd.DataFrame":
        return self._frame("metrics")

    @property
    def messages(self) -> "pd.DataFrame":
        return self._frame("messages")

    @property
    def confusion(self) -> "pd.DataFrame":
        return self._frame("confusion")

    @property
    def absences(self) -> "pd.DataFrame":
        return self._frame("absences")

    def rows(self, table: str) -> list[dict[str, str]]:
        """One of the run's tables, as text."""
        return read_csv(RunFolder(self.path).table(table))

    def _frame(self, table: str) -> "pd.DataFrame":
        """Names stay text, even `NA` or `007`."""
        import pandas as pd

        columns = pd.read_csv(RunFolder(self.path).table(table), nrows=0).columns
        frame = pd.DataFrame(self.rows(table), columns=columns)
        return frame.astype({column: NUMBERS[column] for column in columns if column in NUMBERS})


class Results(tuple[Result, ...]):
    """The complete runs of a batch, in the order in which they were given."""

    @property
    def final(self) -> "pd.DataFrame":
        """The test scores after the last step, with a row for each run."""
        import pandas as pd

        index = pd.Index([result.name for result in self], name="run")
        return pd.DataFrame([result.final for result in self], index)

    @property
    def metrics(self) -> "pd.DataFrame":
        """Every run's metrics, with its name in the column `run`."""
        import pandas as pd

        frames = {result.name: result.metrics for result in self}
        return pd.concat(frames, names=["run"]).reset_index("run").reset_index(drop=True)
