"""A run folder, opened for reading."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from fedcss.core.errors import InputError
from fedcss.metrics.history import HEADLINE
from fedcss.store.files import read_csv
from fedcss.store.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

NUMBERS = dict.fromkeys(("step", "round", "bytes", "count", "severity"), int) | dict.fromkeys(
    ("value", "epsilon"), float
)
OPTIONAL = {
    "arrivals": ("step", "site", "class", "images"),
    "ledger": ("step", "round", "site", "epsilon"),
    "rounds": ("step", "round", "site", "class", "metric", "value"),
    "robustness": ("corruption", "severity", "metric", "value"),
}
"""The tables that not every run has, with their columns."""

Scores = dict[tuple[int, str, str, str], float]
"""By step, site, class and metric."""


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

    @cached_property
    def scenario(self) -> dict[str, Any]:
        """The content of `scenario.yaml`, unchecked."""
        path = RunFolder(self.path).scenario
        try:
            return dict(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        except (OSError, TypeError, ValueError, yaml.YAMLError):
            raise InputError(f"{path}: missing or damaged") from None

    @property
    def seeds(self) -> dict[str, int | None]:
        data, order = self.scenario["data"], self.scenario["sites"].get("order_seed")
        seeds = {"training": self.scenario["seed"], "split": data["split"]["seed"]}
        extra = {"data": data.get("seed"), "order": order}
        return seeds | {name: seed for name, seed in extra.items() if isinstance(seed, int)}

    @cached_property
    def headline(self) -> str:
        """The name of its main metric."""
        return HEADLINE[self.summary["task"]]

    @property
    def per_class(self) -> str:
        """The metric that the main one is a mean of."""
        return "iou" if self.headline == "miou" else "recall"

    @property
    def audit(self) -> dict[str, Any] | None:
        """The content of `audit.json`, if the run has been audited."""
        path = RunFolder(self.path).audit
        return json.loads(path.read_bytes()) if path.is_file() else None

    @property
    def metrics(self) -> "pd.DataFrame":
        return self._frame("metrics")

    @property
    def ledger(self) -> "pd.DataFrame":
        return self._frame("ledger")

    @property
    def rounds(self) -> "pd.DataFrame":
        return self._frame("rounds")

    @property
    def robustness(self) -> "pd.DataFrame":
        return self._frame("robustness")

    @cached_property
    def scores(self) -> Scores:
        rows = self.rows("metrics")
        return {
            (int(r["step"]), r["site"], r["class"], r["metric"]): float(r["value"]) for r in rows
        }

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
        if (path := RunFolder(self.path).table(table)).is_file():
            return read_csv(path)
        if table in OPTIONAL:
            return []
        raise InputError(f"{path}: there is no such file")

    def _frame(self, table: str) -> "pd.DataFrame":
        """Names stay text, even `NA` or `007`."""
        import pandas as pd

        columns = list(
            OPTIONAL.get(table) or pd.read_csv(RunFolder(self.path).table(table), nrows=0)
        )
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
