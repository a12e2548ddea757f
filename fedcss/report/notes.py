"""What is said beside scores, in the same words in the terminal, the pages, LaTeX and plots."""

from collections.abc import Iterable, Sequence

from fedcss.core.labels import ALL
from fedcss.report.result import Result

INTERVAL_COLUMN = "± is a 95% interval over"
MOST_LISTED = 12

GROUPING = {
    False: (
        "no groups",
        "the data name no patient, lesion or video, so one patient's images may be in both "
        "training and test, and the scores may be too high.",
    ),
    None: (
        "groups unknown",
        "the run does not record whether a patient's images were kept on one side of the split.",
    ),
}
"""A mark and its meaning, by the `grouped` of a run's summary."""


def grouping_notes(results: Iterable[Result]) -> list[str]:
    """A sentence for each way in which these runs are not known to be split by patient."""
    return [f"{mark.capitalize()}: {meaning}" for mark, meaning in _groupings(results)]


def with_grouping(name: str, results: Iterable[Result]) -> str:
    """The name of a series, marked if it is not known to be split by patient."""
    return " ".join([name, *(f"({mark})" for mark, _ in _groupings(results))])


def class_notes(result: Result) -> list[str]:
    """Which classes a run's means leave out, and which its model could not learn."""
    summary, notes = result.summary, []
    if unscored := [c for c in summary["classes"] if result.score(c, result.per_class) is None]:
        notes.append(f"There is no test score for {listing(unscored)}.")
        if result.score(ALL, result.headline) is not None:  # A bundle may hide both.
            notes.append("A class without test images is left out of every mean.")
    cases = summary.get("withheld") or ()
    if withheld := list(dict.fromkeys(f"{one['class']} at {one['site']}" for one in cases)):
        notes.append(
            f"Withheld for having too few groups, and scored all the same: {listing(withheld)}."
        )
    if has_own_models(result):
        notes.append("There is no shared model: each site's own is scored on that site's images.")
    return notes


def has_own_models(result: Result) -> bool:
    return (result.path / "models").is_dir()


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more


def _groupings(results: Iterable[Result]) -> list[tuple[str, str]]:
    found = [result.summary.get("grouped") for result in results]
    return [words for grouped, words in GROUPING.items() if grouped in found]
