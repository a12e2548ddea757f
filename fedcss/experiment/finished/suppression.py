"""A run's tables without the cells that few patients stand behind, or that give those away."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from fedcss.core.labels import ALL, BACKGROUND
from fedcss.experiment.finished.small_cells import (
    Cell,
    apart,
    hidden_keys,
    shown_cells,
    shown_means,
)
from fedcss.metrics.per_image import SHIPPED_METRICS, ImageDice
from fedcss.metrics.sums import PREFIXES
from fedcss.metrics.table import SITE_SPREAD, WORST_SITE
from fedcss.metrics.tallies import FALSE_ALARM_RATE
from fedcss.report.result import Result
from fedcss.report.traffic import EVALUATION
from fedcss.store.image_scores import final_rows
from fedcss.store.run_folder import RunFolder

Row = dict[str, str]
Place = tuple[str, str, str]
"""A part, a site and a step, which together have one confusion matrix."""

PARTS = {"test": "final", "validation": "validation"}
"""The held-out parts, each with the key of `summary.json` that has its final scores."""
CLASS_METRICS = ("iou", "dice", "recall", "forgetting", "backward_transfer", "average_incremental")
"""The scores of one class that may be shown while other rows of its matrix are hidden."""


@dataclass(frozen=True)
class Suppression:
    """What a bundle may show of a run's scores and counts."""

    result: Result
    min_count: int

    @cached_property
    def client_data(self) -> list[dict[str, Any]]:
        """The sites' own lists of their images. A real server has none, and nor has a bundle."""
        configs = sorted((self.result.path / "private").glob("sites/*/brief.json"))
        found = [json.loads(path.read_bytes())["holdings"] for path in configs]
        scored = {row["site"] for row in self.result.rows("confusion")}
        return found if scored <= {held["site"] for held in found} else []

    def identifiers(self) -> set[str]:
        """The names of the run's images and groups."""
        parts = (items for held in self.client_data for items in held["items"].values())
        return {
            name
            for items in parts
            for item in items
            for name in (item["id"], item["group"], *item["files"])
        }

    def tables(self) -> dict[str, list[Row]]:
        """Confusion gains rows for the site `all`, since the rest may not add up to it."""
        tables = {
            "metrics": self._metrics,
            "confusion": [row for row in self._confusion if self._shows(_place(row), row["class"])],
            "arrivals": self._arrivals(),
            "messages": list(map(_with_coarse_size, self.result.rows("messages"))),
        }
        if self._is_whole(("test", ALL, self._last_step)):
            tables["robustness"] = self.result.rows("robustness")
        return tables

    def final_scores(self) -> dict[str, dict[str, float]]:
        """The keys `final` and `validation` of the summary."""
        summary, headline = self.result.summary, self.result.headline
        if not self.client_data:
            rounded = {k: round(v, 1) for k, v in summary["final"].items() if k == headline}
            return {"final": rounded, "validation": {}}
        last = self._last_step, ALL, ALL
        kept = {r["metric"] for r in self._metrics if (r["step"], r["site"], r["class"]) == last}
        return {
            key: {
                name: value for name, value in summary[key].items() if PREFIXES[part] + name in kept
            }
            for part, key in PARTS.items()
        }

    def unscored_classes(self) -> list[str]:
        """The classes that have too few test images, at all the sites together, to be shown."""
        return sorted(self._hidden["test", ALL, self._last_step] - {BACKGROUND})

    @cached_property
    def _metrics(self) -> list[Row]:
        """A mean is shown only with its whole matrix, or it would give the missing class away.

        The worst site and the spread are shown only with the score of every site that they cover.
        """
        if not self.client_data:
            where = {"step": self._last_step, "site": ALL, "class": ALL}
            final = self.final_scores()["final"].items()
            return [where | {"metric": metric, "value": str(value)} for metric, value in final]
        rows = self.result.rows("metrics")
        scores = [(*_scored(row), row["class"]) for row in rows]
        hidden = {one for one in scores if one[2] in self._classes and not self._shows_score(*one)}
        incomplete = {(place, metric) for place, metric, _ in hidden}
        hidden |= {
            (place, metric, label)
            for place, metric, label in scores
            if label not in self._classes
            and (not self._is_whole(place) or (place, metric) in incomplete)
        }
        hidden |= {
            ((part, ALL, step), prefix + metric, label)
            for (part, site, step), metric, label in hidden
            for prefix in (WORST_SITE, SITE_SPREAD)
            if site not in self._external
        }
        return [row for row, score in zip(rows, scores, strict=True) if score not in hidden]

    def _shows_score(self, place: Place, metric: str, label: str) -> bool:
        """Whether one class's score may be shown. Most kinds also tell of the other classes."""
        part, site, _ = place
        if metric == FALSE_ALARM_RATE:
            return self._is_whole(place) and (site, label) in self._shown_means[part, metric]
        of_images = metric in SHIPPED_METRICS or metric in self._summary.get("metrics", ())
        if of_images and self._summary["task"] == "segmentation":
            shown = self._shown_means[part, ImageDice.key]
            return self._shows(place, label) and (site, label) in shown
        if of_images or metric in CLASS_METRICS:
            return self._shows(place, label)
        return self._is_whole(place)

    def _arrivals(self) -> list[Row]:
        """Hidden counts are blank. A model of patch sums has the total of a run's frames."""
        groups: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for held in self.client_data:
            items = {item["id"]: item for item in held["items"]["train"]}
            for delivery in held["deliveries"]:
                for name, labelled in delivery["items"].items():
                    for label in set(labelled) & set(items[name]["classes"]):
                        groups[str(delivery["step"]), held["site"], label].add(items[name]["group"])
        shown = {key for key in groups if len(groups[key]) >= self.min_count}
        if self.result.summary["task"] == "segmentation":
            shown -= hidden_keys(groups, self.min_count)
        return [
            row
            if row["images"] == "0" or (row["step"], row["site"], row["class"]) in shown
            else row | {"images": ""}
            for row in self.result.rows("arrivals")
        ]

    def _shows(self, place: Place, label: str) -> bool:
        return (place[1], label) in self._shown[place[0]] and label not in self._hidden[place]

    def _is_whole(self, place: Place) -> bool:
        return bool(self.client_data) and not self._hidden[place]

    @cached_property
    def _hidden(self) -> dict[Place, set[str]]:
        """The rows that each matrix has and hides. The background goes with any other."""
        hidden: dict[Place, set[str]] = defaultdict(set)
        for row in self._confusion:
            if (row["site"], row["class"]) not in self._shown[row["part"]]:
                hidden[_place(row)] |= {row["class"], BACKGROUND}
        return hidden

    @cached_property
    def _shown(self) -> dict[str, set[Cell]]:
        rule = partial(shown_cells, min_count=self.min_count)
        return {part: apart(rule, self._groups(part), self._external) for part in PARTS}

    @cached_property
    def _shown_means(self) -> dict[tuple[str, str], set[Cell]]:
        """By part, for the images that show a class, and for the others with their false alarms.

        The sites' private tables say which those are, since one mask may cover another altogether.
        A rate of false alarms hints at the count of the other images, so a site with a hidden row
        at any step shows none.
        """
        shown = {}
        for part in PARTS:
            tables = final_rows(RunFolder(self.result.path), part)
            for metric in (ImageDice.key, FALSE_ALARM_RATE):
                groups, given = defaultdict(set), set()
                for site, row in ((s, row) for s in tables for row in tables[s] if row[metric]):
                    place, cell = (part, site, self._last_step), (site, row["class"])
                    groups[cell].add(row["group"])
                    if not self._is_whole(place) and (
                        metric == FALSE_ALARM_RATE or not self._shows(place, row["class"])
                    ):
                        given.add(cell)
                rule = partial(shown_means, min_count=self.min_count, given=given)
                shown[part, metric] = apart(rule, groups, self._external)
        return shown

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return self.result.summary

    @property
    def _classes(self) -> list[str]:
        return self._summary["classes"]

    @property
    def _external(self) -> list[str]:
        return self._summary.get("external", [])

    def _groups(self, part: str) -> dict[Cell, set[str]]:
        """The groups behind each row that was scored."""
        scored = {(row["site"], row["class"]) for row in self._confusion if row["part"] == part}
        groups = defaultdict(set)
        for held in self.client_data:
            for item in held["items"][part]:
                for label in (*item["classes"], BACKGROUND):
                    if (held["site"], label) in scored:
                        groups[held["site"], label].add(item["group"])
        return groups

    @cached_property
    def _confusion(self) -> list[Row]:
        rows, keys = self.result.rows("confusion"), ("step", "part", "class", "predicted")
        totals: Counter[tuple[str, ...]] = Counter()
        for row in (row for row in rows if row["site"] not in self._external):
            totals[tuple(row[key] for key in keys)] += int(row["count"])
        return rows + [
            dict(zip(keys, cell, strict=True)) | {"site": ALL, "count": str(count)}
            for cell, count in totals.items()
        ]

    @cached_property
    def _last_step(self) -> str:
        return str(max((step for step, *_ in self.result.scores), default=0))


def _with_coarse_size(message: Row) -> Row:
    """Round the size of a site's scores up to a power of two: its histograms grow by the image."""
    if message["kind"] != EVALUATION or "sums" not in message["fields"].split():
        return message
    return message | {"bytes": str(2 ** int(message["bytes"]).bit_length())}


def _place(row: Row) -> Place:
    return row["part"], row["site"], row["step"]


def _scored(row: Row) -> tuple[Place, str]:
    """Find the matrix that a row of `metrics.csv` belongs with, and its metric's plain name."""
    metric = row["metric"].removeprefix(PREFIXES["validation"])
    return ("test" if metric == row["metric"] else "validation", row["site"], row["step"]), metric
