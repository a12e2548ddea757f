"""A run folder, opened for reading."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from fedcss.audit.layout import read_audit
from fedcss.core.errors import InputError
from fedcss.core.labels import ALL, BACKGROUND
from fedcss.metrics.history import HEADLINE
from fedcss.metrics.titles import Description, describe
from fedcss.report.cells import Interval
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
COLUMNS = OPTIONAL | {
    "metrics": ("step", "site", "class", "metric", "value"),
    "confusion": ("step", "site", "part", "class", "predicted", "count"),
    "messages": ("step", "round", "sender", "receiver", "kind", "fields", "bytes"),
    "absences": ("step", "round", "site", "reason"),
}
SUMMARY_KEYS = {"name": str, "task": str, "strategy": str, "classes": list} | dict.fromkeys(
    ("final", "validation", "seconds", "versions", "hardware"), dict
)
SCENARIO_KEYS = {("seed",): int, ("data", "format"): str} | dict.fromkeys(
    [("strategy",), ("model",), ("training",), ("participation",), ("privacy",), ("sites",)], dict
)
"""What the reports rely on in a complete run's files, of any version."""

MAIN_METRICS = {
    "segmentation": ("miou", "image_dice", "hd95"),
    "classification": ("mean_class_recall", "auroc", "f1"),
}
SITE_METRICS = {
    "segmentation": ("miou_foreground", "image_dice"),
    "classification": ("mean_class_recall",),
}

Key = tuple[int, str, str, str]
"""A step, a site, a class and a metric."""
Scores = dict[Key, float]
Limits = dict[Key, tuple[float, float]]


def seed_keys(scenario: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """List the seeds that a stored scenario has, and its fold, with the keys that lead to each."""
    places: dict[str, tuple[str, ...]] = {
        "training": ("seed",),
        "split": ("data", "split", "seed"),
        "data": ("data", "seed"),
        "order": ("sites", "order_seed"),
        "fold": ("data", "split", "fold"),
    }
    if scenario.get("order_seed") is not None:
        places["order"] = ("order_seed",)
    for site in scenario["sites"]:
        places[f"split at {site}"] = ("sites", site, "data", "split", "seed")
        places[f"data at {site}"] = ("sites", site, "data", "seed")
    return {name: keys for name, keys in places.items() if isinstance(_at(scenario, keys), int)}


def _at(value: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


@dataclass(frozen=True)
class Result:
    """The results of one run, read from its folder: scores, messages, and how it was run."""

    path: Path

    def checked(self) -> "Result":
        """Itself, or an InputError that names the file which a report could not be made from."""
        summary = self.summary
        whole = all(isinstance(summary.get(key), kind) for key, kind in SUMMARY_KEYS.items())
        if not whole or summary["task"] not in HEADLINE:
            raise InputError(f"{self.path / 'summary.json'}: damaged, or not written by fedcss")
        _ = self.scenario, self.identity
        for table in COLUMNS.keys() - {"metrics"}:
            self.rows(table)
        if any(self.score(ALL, metric) is None for metric in self.final):
            raise InputError(f"{RunFolder(self.path).table('metrics')}: its last rows are missing")
        return self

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
    def identity(self) -> dict[str, Any]:
        """The digests of its data and code, as far as the folder has them."""
        return dict(RunFolder(self.path).identity())

    @cached_property
    def scenario(self) -> dict[str, Any]:
        """The content of `scenario.yaml`, unchecked."""
        path = RunFolder(self.path).scenario
        try:
            keys = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (OSError, ValueError, yaml.YAMLError):
            keys = None
        if not all(isinstance(_at(keys, place), kind) for place, kind in SCENARIO_KEYS.items()):
            raise InputError(f"{path}: missing or damaged")
        return dict(keys)

    def setting(self, key: str) -> Any:
        """Return the value of a dotted key of its scenario, or None if it has no such key."""
        return _at(self.scenario, tuple(key.split(".")))

    def method(self, key: str) -> dict[str, str]:
        """Return the `title` and `about` of the class that a key picked, if the run kept them."""
        return dict(self.summary.get("methods", {}).get(key, {}))

    def describe(self, metric: str) -> Description:
        """Return a metric's title, direction and unit, be it shipped or the run's own."""
        return describe(metric, self.summary.get("metrics"))

    @property
    def runs(self) -> Sequence["Result"]:
        """The runs behind its scores. Only a pooled cross-validation has several."""
        return [self]

    @property
    def fold(self) -> int | None:
        """Which fold of a cross-validation it is, if any."""
        return self.seeds.get("fold")

    @cached_property
    def external(self) -> list[str]:
        """The sites that took no part, and were only scored."""
        return list(self.summary.get("external", ()))

    @property
    def has_own_models(self) -> bool:
        """Whether each site ended with a model of its own."""
        return (self.path / "models").is_dir()

    @property
    def lesions(self) -> list[str]:
        """Its classes, without the background."""
        return [name for name in self.summary["classes"] if name != BACKGROUND]

    @property
    def main_metrics(self) -> Sequence[str]:
        """The few metrics that a report puts first."""
        return MAIN_METRICS[self.summary["task"]]

    @property
    def site_metrics(self) -> Sequence[str]:
        """The metrics on which sites are compared. They leave out the background."""
        return SITE_METRICS[self.summary["task"]]

    @cached_property
    def seeds(self) -> dict[str, int]:
        """Its seeds, and its fold, by name."""
        return {name: _at(self.scenario, keys) for name, keys in seed_keys(self.scenario).items()}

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
        return read_audit(RunFolder(self.path).audit)

    @property
    def metrics(self) -> "pd.DataFrame":
        """Every score, with its 95% interval by patient in `low` and `high`, or NaN for none."""
        import pandas as pd

        frame = self._frame("metrics").reindex(columns=[*COLUMNS["metrics"], "low", "high"])
        return frame.assign(low=pd.to_numeric(frame.low), high=pd.to_numeric(frame.high))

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
        """The scores that are defined, by step, site, class and metric."""
        return {
            (int(row["step"]), row["site"], row["class"], row["metric"]): value
            for row in self.rows("metrics")
            if math.isfinite(value := float(row["value"]))
        }

    @cached_property
    def limits(self) -> Limits:
        """The ends of the 95% interval over patients, for the scores that have one."""
        return {
            (int(row["step"]), row["site"], row["class"], row["metric"]): (
                float(row["low"]),
                float(row["high"]),
            )
            for row in self.rows("metrics")
            if row.get("low") and row.get("high")
        }

    @cached_property
    def steps(self) -> range:
        """Every step, even one that has no score."""
        scored = [step for step, *_ in self.scores]
        planned = [int(row["step"]) for row in self.rows("arrivals")]
        return range(max([0, *scored, *planned]) + 1)

    def score(
        self, label: str, metric: str, step: int | None = None, site: str = ALL
    ) -> float | None:
        """Look up a score after a step, by default the last. None means that it has none."""
        return self.scores.get((self.steps[-1] if step is None else step, site, label, metric))

    def interval(
        self, label: str, metric: str, step: int | None = None, site: str = ALL
    ) -> Interval | None:
        """Look up a score's 95% interval over patients, or over images if no group is named."""
        found = self.limits.get((self.steps[-1] if step is None else step, site, label, metric))
        return Interval(*found, self.unit) if found else None

    @cached_property
    def unit(self) -> str:
        """What the run knows to be independent: patients, or only images."""
        return "images" if self.summary.get("grouped") is False else "patients"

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
        if not (path := RunFolder(self.path).table(table)).is_file():
            if table in OPTIONAL:
                return []
            raise InputError(f"{path}: there is no such file")
        try:
            rows, columns = read_csv(path), COLUMNS.get(table, ())
            for row, column in product(rows, columns):
                NUMBERS.get(column, str)(row[column])
            if not (rows or path.read_bytes().startswith(",".join(columns).encode())):
                raise ValueError("even the header is missing")
        except (AttributeError, KeyError, ValueError, csv.Error):
            raise InputError(f"{path}: damaged") from None
        return rows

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
