"""One page for a data officer: what left each site, what protects it, and what does not."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedcss.core.labels import SERVER
from fedcss.report.audit_page import OBSERVERS, rate_cells, strongest
from fedcss.report.blocks import Page, Section, Table
from fedcss.report.cells import Cell, in_units, listing
from fedcss.report.protections import epsilon_spent, protections
from fedcss.report.result import Result
from fedcss.report.traffic import Traffic

MEANINGS = {
    "weights": "A network trained on the site's images, and their number. "
    "It can show whether an image was used.",
    "mixtures": "Means, standard deviations and counts of each class's features. "
    "They can show whether an image was used, above all in a small class.",
    "moments": "Counts and sums of each class's features. Without noise they can show whether an "
    "image was used, and with products in a small class they do so exactly.",
    "exemplar sums": "The summed features of the few images that the site keeps of each class.",
    "layout": "The names and sizes of what may go into a masked sum. They name the site's classes.",
    "secure aggregation": "Keys, and an upload under a mask.",
    "evaluation": "Counts of answers, and sums and histograms of scores, on held-out images. "
    "They have no noise, and cover every class however small. In classification the bins are so "
    "fine that whoever has the model and an image can test whether it is held out, and its class.",
}
ENGINE_KINDS = ("layout", "secure aggregation", "evaluation")
"""The kinds of message that no strategy fills."""
DOWNLOADS = (*ENGINE_KINDS, "weights", "whitening")
"""The kinds of message from the server that need no warning of their own."""


def statement_page(result: Result) -> Page:
    traffic = Traffic(result)
    sections = [
        Section(
            "What left each site", [*_tables(traffic), *_earlier(result), *_passed_on(traffic)]
        ),
        Section("What protects it", list(protections(result))),
        Section("What was measured", list(_measured(result))),
    ]
    return Page(f"Data statement: {result.name}", _lead(traffic), sections)


def _lead(traffic: Traffic) -> str:
    summary = traffic.result.summary
    strategy = Path(summary["strategy"]).name
    if summary.get("backend") == "superlink":
        setting = f"A run of {strategy} on a real SuperLink."
    else:
        setting = f"A simulation of {strategy}, whose operator could read every site's images."
    if traffic.pooled:
        return f"{setting} Every image left its site: all were pooled in one place."
    if traffic.plug_in:
        return (
            f"{setting} The strategy is a plug-in. This page lists its messages, but only its code "
            "shows whether they hold images, and what else it did with them."
        )
    return f"{setting} No message from a site held an image, a generator or a replay sample."


def _tables(traffic: Traffic) -> list[Table]:
    sizes: dict[tuple[str, str], list[int]] = defaultdict(list)
    fields: dict[str, dict[str, None]] = defaultdict(dict)
    for row in traffic.uploads:
        sizes[row["sender"], row["kind"]].append(int(row["bytes"]))
        fields[row["kind"]] |= dict.fromkeys(row["fields"].split())
    sites = dict.fromkeys([*traffic.result.summary.get("sites", ()), *(site for site, _ in sizes)])
    header = ["site", *fields]
    rows: list[list[Cell]] = [
        [site, *(_amount(sizes[site, kind]) for kind in fields)] for site in sites
    ]
    if spent := epsilon_spent(traffic.result):
        header.append("ε spent")
        rows = [[*cells, spent.get(site, 0.0)] for site, cells in zip(sites, rows, strict=True)]
    kinds = [[kind, ", ".join(names), _meaning(traffic, kind)] for kind, names in fields.items()]
    masked = {one.kind: None for one in traffic.releases if one.kind not in fields}
    kinds += [[kind, "(under the masks)", _meaning(traffic, kind)] for kind in masked]
    return [
        Table("sent", "Messages to the server, and their size", header, rows, digits=2),
        Table("kinds", "What they hold", ["kind", "fields", "meaning"], kinds, text=3),
    ]


def _earlier(result: Result) -> Iterator[str]:
    """A withdrawal leaves messages out of the tables, though they were sent."""
    if any(one["action"] == "withdrawn" for one in result.summary.get("origins", ())):
        spent = " The ε spent counts both sendings." if epsilon_spent(result) else ""
        yield (
            "A site was withdrawn from an earlier run to make this one. What that site sent, and "
            f"the first sending of any round that was trained again, are not listed here.{spent}"
        )


def _meaning(traffic: Traffic, kind: str) -> str:
    """A plug-in can put anything under any name."""
    if kind not in MEANINGS:
        return "Declared by a plug-in. It may hold anything, images included."
    if traffic.plug_in and kind not in ENGINE_KINDS:
        return f"Filled by the plug-in. In fedcss's own strategies: {MEANINGS[kind]}"
    return MEANINGS[kind]


def _passed_on(traffic: Traffic) -> Iterator[str]:
    result = traffic.result
    sent = [row for row in result.rows("messages") if row["sender"] == SERVER]
    receivers = {row["receiver"] for row in sent if row["kind"] == "evaluation"}
    if receivers and traffic.releases:
        yield (
            f"The server sent the shared model to {len(receivers)} of the sites, to be scored. "
            "Whoever has it can learn about the uploads that it was made from."
        )
    if kinds := list(dict.fromkeys(row["kind"] for row in sent if row["kind"] not in DOWNLOADS)):
        yield f"The server also sent sites {listing(kinds)}, which may hold what others uploaded."
    if any((result.path / "models").glob("*.safetensors")):
        yield "Each site's own model was saved in models/, beside this page."
    if lenders := traffic.lenders:
        yield (
            f"The own model of {listing(lenders)} left its site, to be scored at an external one. "
            "It is counted under evaluation, and can show whether an image was used."
        )
    if result.scenario["data"]["split"].get("public"):
        yield "A share of the images was set aside as public, for the server to see."


def _measured(result: Result) -> Iterator[Table | str]:
    if not (audit := result.audit):
        yield "Nothing yet: `fedcss audit` tests this run."
        return
    rows = [
        [OBSERVERS[one["observer"]], one["unit"], best[0], *rate_cells(best[1])[2:5]]
        for one in audit["audits"]
        if (best := strongest(one))
    ]
    if not rows:
        yield "The audit has no test that applies and has enough images. That shows no safety."
        return
    title = "The strongest test of who was in the training data. An AUC of 0.5 is chance"
    header = ["observer", "unit", "test", "AUC", "found at 10% false alarms", "at 1%"]
    yield Table("measured", title, header, rows, text=3)
    yield "A test that fails shows only that this test fails."
    yield from audit["remarks"]


def _amount(sizes: list[int]) -> str:
    return f"{len(sizes)} ({in_units(sum(sizes)).text})" if sizes else "none"
