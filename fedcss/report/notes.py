"""What is said beside scores, in the same words in the terminal, the pages, LaTeX and plots."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fedcss.core.labels import ALL
from fedcss.report.cells import listing
from fedcss.report.folds import CrossValidation
from fedcss.report.repeats import Repeats
from fedcss.report.result import Result
from fedcss.report.traffic import Traffic

UNITS = {"px": "pixels"}
LENT = "an external site gets the model of the site with the most training images"
GROUPING = {
    False: (
        "no groups",
        "some or all of the data name no patient, lesion or video, so one patient's images may be "
        "in both training and test, and the scores may be too high.",
    ),
    None: (
        "groups unknown",
        "the run does not record whether a patient's images were kept on one side of the split.",
    ),
}
"""A mark and its meaning, by the `grouped` of a run's summary."""


def together(externals: Sequence[str]) -> str:
    """Name the site `all`, given the sites that are not in it."""
    return "internal sites" if externals else "all sites"


def external(site: str) -> str:
    """Name a site that took no part."""
    return f"{site} (external)"


def heading(result: Result, metric: str) -> str:
    """Name a metric above a column, with an arrow if lower is better."""
    found = result.describe(metric)
    return found.title if found.higher_is_better else f"{found.title} ↓"


def units_note(result: Result, metrics: Iterable[str]) -> str:
    """Say in which units some metrics are, and what the arrow of a heading means."""
    found = [result.describe(metric) for metric in dict.fromkeys(metrics)]
    others = [
        f"{one.title} is in {UNITS.get(one.unit, one.unit)}"
        for one in found
        if one.unit and one.unit != "%"
    ]
    units = ["Scores are in per cent"] if any(one.unit == "%" for one in found) else []
    arrow = [] if all(one.higher_is_better for one in found) else ["↓ means that lower is better"]
    return "; ".join([*units, *others, *arrow]) + "." if units or others or arrow else ""


def grouping_notes(results: Iterable[Result]) -> list[str]:
    """Write a sentence for each way in which these runs are not known to be split by patient."""
    return [f"{mark.capitalize()}: {meaning}" for mark, meaning in _groupings(results)]


def class_notes(result: Result) -> list[str]:
    """Say which classes a run's means leave out, and which its model could not learn."""
    summary, notes = result.summary, []
    if unscored := [c for c in summary["classes"] if result.score(c, result.per_class) is None]:
        notes.append(f"There is no test score for {listing(unscored)}.")
        if result.score(ALL, result.headline) is not None:  # A bundle may hide both.
            notes.append("A class without test images is left out of every mean.")
    if withheld := _withheld(result.runs):
        notes.append(f"Withheld for privacy, and scored all the same: {withheld}.")
    if result.has_own_models:
        notes.append("There is no shared model: each site's own is scored on that site's images.")
    return notes


def external_notes(result: Result) -> Iterator[str]:
    """Say which model an external site got, where there is no shared one."""
    if result.external and result.has_own_models:
        yield f"{LENT.capitalize()}."


def fold_notes(results: Iterable[Result]) -> Iterator[str]:
    """Say how the scores of any cross-validations came about, and whether folds are missing."""
    found = [one for one in results if isinstance(one, CrossValidation)]
    counts = " or ".join(sorted({str(one.setting("data.split.folds")) for one in found}))
    if any(one.is_pooled for one in found):
        outside = ", but averaged at an external site" if found[0].external else ""
        yield f"Scores are pooled over a {counts}-fold cross-validation{outside}."
    if not all(one.is_pooled for one in found):
        yield "Folds that have no sums to pool, such as bundles, give the mean of their scores."
    if short := sorted({_folds_done(one) for one in found if one.missing}):
        yield f"Incomplete, with {listing(short)}: some patients are untested."


@dataclass(frozen=True)
class SeriesNotes:
    """What a reader must know of series that stand side by side, and the marks that refer to it."""

    series: Mapping[str, Repeats]
    titles: Mapping[str, str]

    def marked_titles(self) -> dict[str, str]:
        """A way of grouping that all series share gets no mark, only its sentence."""
        groupings = {name: _groupings(one.runs) for name, one in self.series.items()}
        alike, marked = len(set(map(tuple, groupings.values()))) == 1, {}
        for name, repeats in self.series.items():
            marks = [] if alike else [mark for mark, _ in groupings[name]]
            folded = (one for one in repeats.results if isinstance(one, CrossValidation))
            marks += sorted({_folds_done(one) for one in folded if one.missing})
            title = " ".join([self.titles[name], *(f"({mark})" for mark in marks)])
            marked[name] = f"{title} †" if self._withheld[name] else title
        return marked

    def sentences(self) -> Iterator[str]:
        """Yield the notes for a table or a plot."""
        every = self.series.values()
        yield from fold_notes(result for repeats in every for result in repeats.results)
        if spare := [n for n, one in self.series.items() if len(one.runs) > one.runs_used]:
            yield f"An incomplete set of folds is left out of: {self._named(spare)}."
        if withheld := _withheld(run for repeats in every for run in repeats.runs):
            some = " some of these" if len({*self._withheld.values()} - {""}) > 1 else ""
            yield f"† Withheld{some} for privacy, and scored all the same: {withheld}."
        if own := [name for name, one in self.series.items() if one.runs[0].has_own_models]:
            outside = any(self.series[name].runs[0].external for name in own)
            lent = f", and {LENT}" if outside else ""
            yield f"In {self._named(own)}, each site is scored with its own model{lent}."
        yield from grouping_notes(run for repeats in every for run in repeats.runs)

    def _named(self, names: Sequence[str]) -> str:
        return listing([self.titles[name] for name in names], "; ")

    @cached_property
    def _withheld(self) -> dict[str, str]:
        return {name: _withheld(repeats.runs) for name, repeats in self.series.items()}


def _withheld(runs: Iterable[Result]) -> str:
    """List the classes that were withheld in any of the runs, each with its sites."""
    sites: dict[str, set[str]] = defaultdict(set)
    for _, site, name in (case for run in runs for case in Traffic(run).withheld_classes):
        sites[name] |= {site} - {ALL}
    places = {name: f" at {listing(sorted(some))}" if some else "" for name, some in sites.items()}
    return listing([name + places[name] for name in sorted(places)], "; ")


def _folds_done(result: CrossValidation) -> str:
    return f"{len(result.folds)} of {len(result.folds) + result.missing} folds"


def _groupings(results: Iterable[Result]) -> list[tuple[str, str]]:
    found = [result.summary.get("grouped") for result in results]
    return [words for grouped, words in GROUPING.items() if grouped in found]
