"""Series that can be set side by side: their names, their order, and the tests between them."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL
from fedcss.report.names import series_titles
from fedcss.report.paired import Difference, difference, holm
from fedcss.report.repeats import Repeats
from fedcss.report.result import Result
from fedcss.scenario.options import unknown
from fedcss.store.files import file_name

if TYPE_CHECKING:
    import pandas as pd

MOST_IN_ALL_PAIRS = 5
"""Among more series than this, each is tested against the first alone."""
SCORE_COLUMNS = (
    *("series", "step", "class", "metric", "mean", "std", "runs"),
    *("low", "high", "interval_over", "site", "method"),
)
TEST_COLUMNS = (
    *("first", "second", "site", "metric", "difference"),
    *("low", "high", "interval_over", "p", "p_holm"),
)


class PairedTest(NamedTuple):
    """The first series' score minus the second's, at `all` or at an external site."""

    first: str
    second: str
    site: str
    difference: Difference
    p_holm: float | None


@dataclass(frozen=True)
class Family:
    """Series with the same task, data format and classes."""

    name: str
    """The start of its files' names."""
    series: Mapping[str, Repeats]
    """Its series by name, the best on validation first."""
    titles: Mapping[str, str]
    """The readable name of each series."""
    metrics: Sequence[str]
    """The metrics that its main table shows. The first is tested and plotted."""

    @property
    def example(self) -> Result:
        """One of its runs, for what they all have in common."""
        return next(iter(self.series.values())).runs[0]

    @cached_property
    def sites(self) -> list[str]:
        """`all`, and then every external site."""
        external = (site for one in self.series.values() for site in one.runs[0].external)
        return [ALL, *dict.fromkeys(external)]

    def comparisons(self) -> int:
        """Count the tests that the p-values are corrected for.

        The first series was picked by its score, so the pairs that leave it out count too.
        """
        made = sum(one.difference.p is not None for one in self.tests)
        return made + self._pairs_left_out

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The pairs of series that are tested."""
        pairs = list(combinations(self.series, 2))
        return pairs if len(self.series) <= MOST_IN_ALL_PAIRS else pairs[: len(self.series) - 1]

    @cached_property
    def tests(self) -> list[PairedTest]:
        """The paired tests on the first metric, for those series that have runs to pair."""
        found = {
            (a, b, site): one
            for site in self.sites
            for a, b in self.pairs
            if (one := difference(self.series[a], self.series[b], self.metrics[0], site))
        }
        raw = {key: one.p for key, one in found.items() if one.p is not None}
        adjusted = holm(list(raw.values()), len(raw) + self._pairs_left_out)
        by_key = dict(zip(raw, adjusted, strict=True))
        return [PairedTest(*key, one, by_key.get(key)) for key, one in found.items()]

    @property
    def _pairs_left_out(self) -> int:
        return len(self.sites) * (math.comb(len(self.series), 2) - len(self.pairs))


class Comparison:
    """The series among some runs, with their pooled scores and the paired tests between them.

    `fedcss.compare` makes one. Its tables `scores` and `tests` hold the numbers of the report.
    """

    def __init__(self, series: Mapping[str, Sequence[Result]], metrics: Sequence[str] = ()) -> None:
        self.series = {name: Repeats(runs) for name, runs in series.items()}
        known = {one: None for repeats in self.series.values() for one in repeats.metrics}
        if wrong := [unknown("metric", one, known) for one in metrics if one not in known]:
            raise InputError(*(f"--metric: {cause}" for cause in wrong))
        self._metrics = list(dict.fromkeys(metrics))

    @property
    def scores(self) -> "pd.DataFrame":
        """The rows of `results.csv`: each series' scores, with folds pooled and 95% intervals."""
        import pandas as pd

        return pd.DataFrame(self.score_rows(), columns=list(SCORE_COLUMNS))

    @property
    def tests(self) -> "pd.DataFrame":
        """A row for each paired test. `difference` is `first` minus `second`."""
        import pandas as pd

        rows = [
            (first, second, site, family.metrics[0], value, *(interval or [None] * 3), p, p_holm)
            for family in self.families
            for first, second, site, (value, interval, p), p_holm in family.tests
        ]
        return pd.DataFrame(rows, columns=list(TEST_COLUMNS))

    @cached_property
    def titles(self) -> dict[str, str]:
        """The readable name of each series that has a test score."""
        return {name: title for one in self.families for name, title in one.titles.items()}

    def unscored(self) -> list[str]:
        """Write a sentence for each series that is in no family."""
        return [f"{n} has no test score to compare." for n in self.series if n not in self.titles]

    def score_rows(self) -> list[tuple[object, ...]]:
        """List the scores of all sites together, and of external sites, under `SCORE_COLUMNS`."""
        rows = []
        for name, repeats in self.series.items():
            sites = (ALL, *repeats.runs[0].external)
            keys = (key for result in repeats.results for key in result.scores if key[1] in sites)
            for step, site, label, metric in dict.fromkeys(keys):
                found = repeats.score(label, metric, step, site)
                assert found
                spread = found.std, len(found.values), *(found.interval or [None] * 3)
                rows.append(
                    (name, step, label, metric, found.mean, *spread, site, self.titles.get(name))
                )
        return rows

    @cached_property
    def families(self) -> list[Family]:
        """The groups of series that can be compared. A series without a test score is in none."""
        groups: dict[tuple[str, frozenset[str]], dict[str, Repeats]] = defaultdict(dict)
        for name, repeats in self.series.items():
            run = repeats.runs[0]
            if repeats.score(ALL, run.headline):
                kind = file_name(f"{run.summary['task']}-{run.setting('data.format')}")
                groups[kind, frozenset(run.summary["classes"])][name] = repeats
        families, seen = [], Counter[str]()
        for (kind, _), series in groups.items():
            seen[kind] += 1
            families.append(
                self._family(kind if seen[kind] == 1 else f"{kind}-{seen[kind]}", series)
            )
        return families

    def _family(self, name: str, series: Mapping[str, Repeats]) -> Family:
        """Series are ranked on validation: a best that was chosen on test would flatter itself."""
        run = next(iter(series.values())).runs[0]

        def rank(key: str) -> tuple[float, str]:
            found = series[key].score(ALL, f"validation_{run.headline}")
            return -found.mean if found else 1, key

        ranked = {key: series[key] for key in sorted(series, key=rank)}
        known = {metric for repeats in series.values() for metric in repeats.metrics}
        chosen, usual = (
            [m for m in some if m in known] for some in (self._metrics, run.main_metrics)
        )
        titles = series_titles({key: repeats.runs[0] for key, repeats in ranked.items()})
        return Family(name, ranked, titles, chosen or usual)
