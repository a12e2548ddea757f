"""A run's tables without the cells that few patients stand behind, or that would give them away.

A cell is one class at one site: its row of a confusion matrix, or the images of one arrival. The
site `all` is the sum of the others, so a small cell is hidden together with further cells until
what can be had by subtraction rests on `min_count` groups too.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from fedcss.core.labels import ALL, BACKGROUND
from fedcss.report.result import Result

K = TypeVar("K")
Row = dict[str, str]
Cell = tuple[str, str]
"""A site and a class."""
Place = tuple[str, str, str]
"""A part, a site and a step, which together have one confusion matrix."""

PARTS = {"test": "final", "validation": "validation"}
"""The held-out parts, each with the key of `summary.json` that has its final scores."""
CLASS_METRICS = ("iou", "dice", "recall", "forgetting")
"""The scores of one class that may be shown while other rows of its matrix are hidden."""


def hidden_keys(groups: Mapping[K, set[str]], min_count: int, given: Iterable[K] = ()) -> set[K]:
    """Hide the small terms of a sum, and then the next smallest until they are many together."""
    hidden = {key for key in groups if len(groups[key]) < min_count} | (groups.keys() & set(given))
    behind = {group for key in hidden for group in groups[key]}
    for key in sorted(groups, key=lambda key: (len(groups[key]), str(key))):
        if 0 < len(behind) < min_count:
            hidden.add(key)
            behind |= groups[key]
    return hidden


def shown_cells(groups: Mapping[Cell, set[str]], min_count: int) -> set[Cell]:
    """The rows of one part's confusion matrices that may be shown, those of `all` included.

    In segmentation a site's rows add up to whole frames, and an IoU holds the sum of a column. So
    a site with any hidden row hides its background too, and a tiny site hides among whole sites.
    """
    by_class: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for (site, label), members in groups.items():
        by_class[label][site] = members
    shown = {
        (ALL, label)
        for label, sites in by_class.items()
        if len(set().union(*sites.values())) >= min_count
    }
    frames = by_class.pop(BACKGROUND, {})
    tiny = hidden_keys(frames, min_count)
    partial = set(tiny)
    for label, sites in by_class.items():
        hidden = hidden_keys(sites, min_count, tiny)
        shown |= {(site, label) for site in sites.keys() - hidden}
        partial |= hidden
    return shown | {(site, BACKGROUND) for site in frames.keys() - partial}


@dataclass(frozen=True)
class Suppression:
    """What a bundle may show of a run's scores and counts."""

    result: Result
    min_count: int

    @cached_property
    def holdings(self) -> list[dict[str, Any]]:
        """The sites' own lists of their images. A real server has none, and nor has a bundle."""
        configs = sorted((self.result.path / "private").glob("sites/*/brief.json"))
        found = [json.loads(path.read_bytes())["holdings"] for path in configs]
        scored = {row["site"] for row in self.result.rows("confusion")}
        return found if scored <= {held["site"] for held in found} else []

    def identifiers(self) -> set[str]:
        """The names of the run's images and groups."""
        parts = (items for held in self.holdings for items in held["items"].values())
        return {
            name
            for items in parts
            for item in items
            for name in (item["id"], item["group"], *item["files"])
        }

    def tables(self) -> dict[str, list[Row]]:
        """Confusion gains rows for the site `all`, since the rest may not add up to it."""
        tables = {
            "metrics": self._metrics(),
            "confusion": [row for row in self._confusion if self._shows(_place(row), row["class"])],
            "arrivals": self._arrivals(),
        }
        if self._is_whole(("test", ALL, self._last_step)):
            tables["robustness"] = self.result.rows("robustness")
        return tables

    def final_scores(self) -> dict[str, dict[str, float]]:
        """The keys `final` and `validation` of the summary."""
        summary, headline = self.result.summary, self.result.headline
        if not self.holdings:
            rounded = {k: round(v, 1) for k, v in summary["final"].items() if k == headline}
            return {"final": rounded, "validation": {}}
        return {
            key: summary[key] if self._is_whole((part, ALL, self._last_step)) else {}
            for part, key in PARTS.items()
        }

    def unscored_classes(self) -> list[str]:
        """The classes that have too few test images, at all the sites together, to be shown."""
        return sorted(self._hidden["test", ALL, self._last_step] - {BACKGROUND})

    def _metrics(self) -> list[Row]:
        """A mean is shown only with its whole matrix, or it would give the missing class away."""
        if not self.holdings:
            where = {"step": self._last_step, "site": ALL, "class": ALL}
            scores = self.final_scores()["final"].items()
            return [where | {"metric": metric, "value": str(value)} for metric, value in scores]
        classes, kept = set(self.result.summary["classes"]), []
        for row in self.result.rows("metrics"):
            metric = row["metric"].removeprefix("validation_")
            place = "test" if metric == row["metric"] else "validation", row["site"], row["step"]
            of_one_class = metric in CLASS_METRICS and row["class"] in classes
            if self._is_whole(place) or (of_one_class and self._shows(place, row["class"])):
                kept.append(row)
        return kept

    def _arrivals(self) -> list[Row]:
        """Hidden counts are blank. A model of patch sums has the total of a run's frames."""
        groups: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for held in self.holdings:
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
        return bool(self.holdings) and not self._hidden[place]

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
        return {part: shown_cells(self._groups(part), self.min_count) for part in PARTS}

    def _groups(self, part: str) -> dict[Cell, set[str]]:
        """The groups behind each row that was scored."""
        scored = {(row["site"], row["class"]) for row in self._confusion if row["part"] == part}
        groups = defaultdict(set)
        for held in self.holdings:
            for item in held["items"][part]:
                for label in (*item["classes"], BACKGROUND):
                    if (held["site"], label) in scored:
                        groups[held["site"], label].add(item["group"])
        return groups

    @cached_property
    def _confusion(self) -> list[Row]:
        rows, keys = self.result.rows("confusion"), ("step", "part", "class", "predicted")
        totals: Counter[tuple[str, ...]] = Counter()
        for row in rows:
            totals[tuple(row[key] for key in keys)] += int(row["count"])
        return rows + [
            dict(zip(keys, cell, strict=True)) | {"site": ALL, "count": str(count)}
            for cell, count in totals.items()
        ]

    @cached_property
    def _last_step(self) -> str:
        return str(max((step for step, *_ in self.result.scores), default=0))


def _place(row: Row) -> Place:
    return row["part"], row["site"], row["step"]
