"""What protected a run's patients, in sentences that claim only what its folder shows."""

import math
from collections.abc import Iterable, Iterator

from fedcss.core.labels import ALL
from fedcss.report.cells import listing
from fedcss.report.result import Result
from fedcss.report.traffic import ONLY_ONE_SITE, Traffic

THRESHOLDED = ("mixtures", "moments", "exemplar sums")
"""The kinds of message that fedcss's own strategies send class by class."""
NOT_COVERED = (
    "ε does not cover the evaluation counts and the temperature chosen from them, the audit, the "
    "choice of settings, the scenario's list of classes, the time that a round takes, public or "
    "pretraining images, or the same patient at a second site."
)


def protections(result: Result) -> Iterator[str]:
    """A paragraph for each defence, on what it did in this run and what it did not."""
    traffic = Traffic(result)
    if traffic.pooled:
        yield "All images were pooled in one place, so nothing kept a site's images from the rest."
    if not (traffic.releases or traffic.lenders):
        yield "No site released any weights or statistics."
    yield from _noise(traffic)
    yield from _budget(result)
    yield from _secure_sums(traffic)
    yield from _small_classes(traffic)
    if "replay" in result.summary["seconds"]:
        yield (
            "Between steps the strategy let sites keep replay or exemplars. Whatever they kept "
            "amounts to keeping those patients' images."
        )


def groups_of(result: Result, count: int) -> str:
    """A number of groups, in words that are true of the run's data."""
    grouped = result.summary.get("grouped")
    if grouped:
        return f"{count} groups (patients, lesions or videos, or images that name none)"
    if grouped is None:
        return f"{count} groups (only images, if the data do not say which are of one patient)"
    return f"{count} images (perhaps of one patient: the data do not always say whose they are)"


def epsilon_spent(result: Result) -> dict[str, float]:
    """By site, from the ledger. It is rounded up, so that it never claims too much."""
    spent: dict[str, float] = {}
    for row in result.rows("ledger"):
        epsilon = math.ceil(round(100 * float(row["epsilon"]), 4)) / 100
        spent[row["site"]] = max(epsilon, spent.get(row["site"], 0))
    return spent


def _noise(traffic: Traffic) -> Iterator[str]:
    result = traffic.result
    claim, spent = result.summary.get("privacy"), epsilon_spent(result)
    if not claim:
        added = "fedcss added no noise" if traffic.plug_in else "No noise was added"
        yield f"{added}, so there is no formal guarantee, for messages or final model."
    elif any(one.noise == "none" for one in traffic.releases):
        yield "Some uploads left without noise, so there is no formal guarantee."
    elif not spent:
        yield "Differential privacy was asked for, but no site spent any ε."
    else:
        yield " ".join(_guarantee(traffic, max(spent.values())))
        yield NOT_COVERED


def _guarantee(traffic: Traffic, epsilon: float) -> Iterator[str]:
    summary = traffic.result.summary
    unit, grouped = summary["privacy"]["unit"], summary.get("grouped")
    level = f"ε = {epsilon:.2f} and δ = {summary['privacy']['delta']:g}"
    if unit == "site":
        yield f"The server added noise: the models have differential privacy with {level}, for"
        yield "adding or removing one site. That does not protect a site against the server, and"
        yield "does not cover the tables that show which sites took part."
        return
    if traffic.recorded:
        yield f"Sites added noise: their uploads have differential privacy with at most {level}"
        yield f"at each site, over all steps, for adding or removing one {unit}."
    else:
        yield f"Sites added noise, which was calibrated to {level} for one {unit}. This is no"
        yield "guarantee: the fedcss that began this run could move many images between training"
        yield "and test for one patient more or less, and could repeat a deployed site's noise."
    if unit == "group":
        yield "An image that names no patient, lesion or video is a group of its own."
    if unit == "group" and grouped is False:
        yield "In these data, or in one site's own, at least half of the images are such."
    if unit == "image" or grouped is False:
        yield "A patient with several images is protected less than that."
    if traffic.plug_in:
        yield "All this holds only if the plug-in bounds each unit's share, as it declares."


def _budget(result: Result) -> Iterator[str]:
    stops: dict[str, str] = {}
    for row in result.rows("absences"):
        if row["reason"] == "privacy budget spent":
            stops.setdefault(row["site"], f"{row['site']} (step {row['step']})")
    if stops:
        yield (
            f"The privacy budget stopped uploads from {_listing(stops.values())}. "
            "It does not stop evaluation counts."
        )


def _secure_sums(traffic: Traffic) -> Iterator[str]:
    sums = [one for one in traffic.releases if one.sender == ALL]
    if not sums:
        if traffic.result.scenario["privacy"].get("secure_aggregation"):
            yield "Secure aggregation was asked for, but no uploads were summed."
        return
    fewest = min(one.sites or 0 for one in sums)
    said = [f"Uploads were masked and summed in {len(sums)} of the rounds."]
    if not traffic.recorded:
        said.append("The folder does not show how many sites added to each sum, so a sum may have")
        said.append("been one site's upload.")
    elif fewest < 2:
        said.append("What only one site had was not hidden by that.")
    else:
        said.append(f"Each array of those sums was added up over at least {fewest} sites.")
        said.append("That hides an upload only from a server that follows the protocol.")
    if fewest == 2:
        said.append("Of two sites, each can find the other's upload by subtracting its own.")
    if clear := {one.sender: None for one in traffic.releases if one.sender != ALL}:
        said.append(f"Other uploads were not masked, from {_listing(clear)}.")
    yield " ".join(said)


def _small_classes(traffic: Traffic) -> Iterator[str]:
    result = traffic.result
    counted = {one.counted or _counted_earlier(traffic, one.kind) for one in traffic.releases}
    least = result.scenario["privacy"]["min_count"]
    if "groups" in counted and least > 1:
        yield (
            "A site released the statistics of a class only if at least "
            f"{groups_of(result, least)} stood behind them. This is a heuristic, and no guarantee."
        )
    elif "groups" in counted:
        yield "The statistics of a class were released however few patients stood behind them."
    if "noisy groups" in counted:
        yield (
            "A site released the statistics of a class only if a noisy count reached "
            f"{groups_of(result, least)}, so a smaller class may have passed by chance."
        )
    if "site groups" in counted:
        yield (
            f"A site with fewer than {groups_of(result, least)} released no payload about all its "
            "images. Within such a payload, a small class had no threshold."
        )
    if "noisy units" in counted:
        yield "Small classes were withheld by a noisy count, and may have passed with one patient."
    if "nothing" in counted:
        yield "Weights, and uploads shaped like them, had no threshold, however small a class was."
    small = [
        *((one["class"], one["site"]) for one in result.summary.get("withheld") or ()),
        *((r["part"], r["site"]) for r in traffic.withholdings if r["reason"] != ONLY_ONE_SITE),
    ]
    if small:
        places = (
            f"{_part(part)} at {'every site' if site == ALL else site}" for part, site in small
        )
        yield f"Withheld in some step as too small: {_listing(places)}."
    if alone := [_part(r["part"]) for r in traffic.withholdings if r["reason"] == ONLY_ONE_SITE]:
        yield f"Left out of some sum, as only one site had it: {_listing(alone)}."


def _counted_earlier(traffic: Traffic, kind: str) -> str:
    """What was compared with `min_count`, in a run that kept no record of it."""
    if kind == "weights":
        return "nothing"
    if traffic.plug_in or kind not in THRESHOLDED:
        return "unknown"
    return "noisy units" if traffic.result.summary.get("privacy") else "groups"


def _part(name: str) -> str:
    return {"": "the shared layers", ALL: "the sums of all patches"}.get(name, name)


def _listing(names: Iterable[str]) -> str:
    return listing(list(dict.fromkeys(names)))
