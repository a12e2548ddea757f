"""A run's tables without the cells that few patients stand behind, or that would give them away.

A cell is one class at one site: its row of a confusion matrix, or the images of one arrival. The
site `all` is the sum of the others, so a small cell is hidden together with further cells until
what can be had by subtraction rests on `min_count` groups too.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from fedcss.core.labels import ALL, BACKGROUND
from fedcss.metrics.per_image import SHIPPED_METRICS, ImageDice
from fedcss.metrics.sums import PREFIXES
from fedcss.metrics.table import SITE_SPREAD, WORST_SITE
from fedcss.metrics.tallies import FALSE_ALARM_RATE
from fedcss.report.result import Result
from fedcss.store.files import read_csv
from fedcss.store.image_scores import image_table

K = TypeVar("K")
Row = dict[str, str]
Cell = tuple[str, str]
"""A site and a class."""
Place = tuple[str, str, str]
"""A part, a site and a step, which together have one confusion matrix."""

PARTS = {"test": "final", "validation": "validation"}
"""The held-out parts, each with the key of `summary.json` that has its final scores."""
CLASS_METRICS = ("iou", "dice", "recall", "forgetting", "backward_transfer", "average_incremental")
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


def shown_means(groups: Mapping[Cell, set[str]], min_count: int, given: set[Cell]) -> set[Cell]:
    """The means over images that may be shown, those of `all` included, apart from `given` ones."""
    shown = set()
    for label in {label for _, label in groups}:
        cells = {cell: members for cell, members in groups.items() if cell[1] == label}
        shown |= cells.keys() - hidden_keys(cells, min_count, given)
        if len(set().union(*cells.values())) >= min_count:
            shown.add((ALL, label))
    return shown


@dataclass(frozen=True)
class Suppression:
    """What a bundle may show of a run's scores and counts."""

    result: Result
    min_count: int

    @cached_property
    def holdings(self) -> list[dict[str, Any]]:
        """Sites' lists of their images, and their folders. A real server and a bundle have none."""
        configs = sorted((self.result.path / "private").glob("sites/*/brief.json"))
        found = [json.loads(p.read_bytes())["holdings"] | {"folder": p.parent} for p in configs]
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
            "metrics": self._metrics,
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
        if not self.holdings:
            where = {"step": self._last_step, "site": ALL, "class": ALL}
            scores = self.final_scores()["final"].items()
            return [where | {"metric": metric, "value": str(value)} for metric, value in scores]
        classes, rows = set(self.result.summary["classes"]), self.result.rows("metrics")
        own_metrics = {*CLASS_METRICS, *SHIPPED_METRICS, *self.result.summary.get("metrics", ())}
        scores = [(*_scored(row), row["class"]) for row in rows]
        few = {score for score in scores if score[2] in classes and self._has_few_images(*score)}
        incomplete = {(place, metric) for place, metric, _ in few}
        hidden = few | {
            (place, metric, label)
            for place, metric, label in scores
            if not (
                self._shows(place, label)
                if metric in own_metrics and label in classes
                else self._is_whole(place)
                and (label in classes or (place, metric) not in incomplete)
            )
        }
        hidden |= {
            ((part, ALL, step), prefix + metric, label)
            for (part, site, step), metric, label in hidden
            for prefix in (WORST_SITE, SITE_SPREAD)
            if site not in self._external
        }
        return [row for row, score in zip(rows, scores, strict=True) if score not in hidden]

    def _has_few_images(self, place: Place, metric: str, label: str) -> bool:
        """Whether a class's mean over single images is small, or would give a small one away."""
        (part, site, _), summary = place, self.result.summary
        if metric == FALSE_ALARM_RATE:
            return (site, label) not in self._shown_means[part, metric]
        own_size = metric in SHIPPED_METRICS or metric in summary.get("metrics", ())
        if own_size and summary["task"] == "segmentation":
            return (site, label) not in self._shown_means[part, ImageDice.key]
        return False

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
        return {part: self._apart(shown_cells, self._groups(part)) for part in PARTS}

    @cached_property
    def _shown_means(self) -> dict[tuple[str, str], set[Cell]]:
        """By part, for the images that show a class, and for the others with their false alarms.

        The sites' private tables say which those are, since one mask may cover another altogether.
        A rate of false alarms hints at the count of the other images, so a site with a hidden row
        at any step shows none.
        """
        shown, step = {}, int(self._last_step)
        for part, metric in product(PARTS, (ImageDice.key, FALSE_ALARM_RATE)):
            groups, tables = defaultdict(set), self._image_tables(step, part)
            for site, table in tables.items():
                for row in (row for row in read_csv(table) if row[metric]):
                    groups[site, row["class"]].add(row["group"])
            given = {
                (site, label)
                for site, label in groups
                if not (
                    self._is_whole((part, site, self._last_step))
                    if metric == FALSE_ALARM_RATE
                    else self._shows((part, site, self._last_step), label)
                )
            }
            shown[part, metric] = self._apart(partial(shown_means, given=given), groups)
        return shown

    def _image_tables(self, step: int, part: str) -> dict[str, Path]:
        """The table of every scored site, or none at all if one of them is missing."""
        scored = {row["site"] for row in self._confusion}
        tables = {
            held["site"]: image_table(held["folder"], step, part)
            for held in self.holdings
            if held["site"] in scored
        }
        return tables if all(map(Path.is_file, tables.values())) else {}

    def _apart(
        self,
        rule: Callable[[Mapping[Cell, set[str]], int], set[Cell]],
        groups: Mapping[Cell, set[str]],
    ) -> set[Cell]:
        """Apply a rule to the sites of `all` together, and to each external site by itself."""
        members = {cell: one for cell, one in groups.items() if cell[0] not in self._external}
        shown = rule(members, self.min_count)
        for site in self._external:
            own = {cell: one for cell, one in groups.items() if cell[0] == site}
            shown |= rule(own, self.min_count) & own.keys()
        return shown

    @cached_property
    def _external(self) -> list[str]:
        return list(self.result.summary.get("external", ()))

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
        for row in (row for row in rows if row["site"] not in self._external):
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


def _scored(row: Row) -> tuple[Place, str]:
    """Find the matrix that a row of `metrics.csv` belongs with, and its metric's plain name."""
    metric = row["metric"].removeprefix(PREFIXES["validation"])
    return ("test" if metric == row["metric"] else "validation", row["site"], row["step"]), metric
