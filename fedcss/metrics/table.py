"""From the sums of every site to the rows of `metrics.csv`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from fedcss.core.labels import ALL, Task
from fedcss.core.payloads import under
from fedcss.metrics.history import Groups, Score, over_time, score_step
from fedcss.metrics.sums import PREFIXES, Sums, add
from fedcss.scenario.timeline import Step

WORST_SITE, SITE_SPREAD = "worst_site_", "site_spread_"
COMPARED = ("iou", "miou", "miou_foreground", "image_dice", "recall", "mean_class_recall")
"""The metrics whose worst site and spread over the sites are reported."""

Known = dict[int, dict[str, list[Score]]]
"""The scores of single models that have been computed, by step and part."""


def score_table(
    task: Task,
    steps: Sequence[Step],
    sites: Sequence[str],
    sums_of: Callable[[Step, str], Mapping[str, Sums]],
    groups: Groups | None = None,
    external: Collection[str] = (),
    known: Known | None = None,
) -> list[Score]:
    """Return every score of each site and of the site `all`, in step order.

    `sums_of(step, site)` gives a site's sums by part, `test` or `validation`. It is called once for
    each pair, so only one site's sums need be in memory. The `external` ones among the sites are
    left out of `all`, of the worst site and of the spread. A caller that comes back after each step
    can pass the same dictionary as `known`, so that no step is scored twice.
    """
    known = {} if known is None else known
    for step in (step for step in steps if step.index not in known):
        by_part: dict[str, list[Score]] = {part: [] for part in PREFIXES}
        totals: dict[str, Sums] = {}
        for site in sites:
            for part, sums in sums_of(step, site).items():
                by_part[part] += score_step(task, step, site, sums, groups or {})
                if site not in external:
                    totals[part] = add(totals.get(part, {}), sums)
        for part, sums in totals.items():
            members = [score for score in by_part[part] if score.site not in external]
            by_part[part] += (
                *score_step(task, step, ALL, sums, groups or {}),
                *_over_sites(members),
            )
        known[step.index] = by_part
    rows = []
    for part, prefix in PREFIXES.items():
        scores = [score for step in steps for score in known[step.index][part]]
        for index, site, label, metric, value, *ends in (*scores, *over_time(task, steps, scores)):
            rows.append(Score(index, site, label, prefix + metric, value, *ends))
    order = {site: at for at, site in enumerate((ALL, *sites))}
    return sorted(rows, key=lambda row: (row.step, order[row.site]))


def final_scores(scores: Iterable[Score], step: int) -> dict[str, dict[str, float]]:
    """Pick a step's scores of all sites and classes, as a summary's `final` and `validation`."""
    found = {s.metric: s.value for s in scores if (s.step, s.site, s.label) == (step, ALL, ALL)}
    prefix = PREFIXES["validation"]
    final = {metric: value for metric, value in found.items() if not metric.startswith(prefix)}
    return {"final": final, "validation": under(prefix, found)}


def _over_sites(scores: Iterable[Score]) -> Iterator[Score]:
    """The lowest score and the sample standard deviation, where at least two sites have one."""
    by_site: dict[tuple[int, str, str], list[float]] = defaultdict(list)
    for score in scores:
        if score.metric in COMPARED:
            by_site[score.step, score.label, score.metric].append(score.value)
    for (step, label, metric), values in by_site.items():
        if len(values) > 1:
            yield Score(step, ALL, label, WORST_SITE + metric, min(values))
            yield Score(step, ALL, label, SITE_SPREAD + metric, float(np.std(values, ddof=1)))
