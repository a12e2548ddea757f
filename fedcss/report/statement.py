"""One page for a data officer: what left each site, what protects it, and what does not."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedcss.core.labels import SERVER
from fedcss.report.audit_page import OBSERVERS, rate_cells, strongest
from fedcss.report.blocks import Page, Section, Table, in_units
from fedcss.report.result import Result

MEANINGS = {
    "weights": "A network trained on the site's images. It can show whether an image was used.",
    "mixtures": "Means, standard deviations and counts of each class's features. "
    "They can show whether an image was used, above all in a small class.",
    "moments": "Counts and sums of each class's features. Without noise they can show whether an "
    "image was used, and with products in a small class they do so exactly.",
    "exemplar sums": "The summed features of the few images that the site keeps of each class.",
    "layout": "The names and sizes of what goes into a secure sum, with no content.",
    "secure aggregation": "Keys, and an upload under a mask. The server learns only the sum.",
    "evaluation": "Counts of answers, and of their confidence, on held-out images. No noise.",
}
NOT_COVERED = (
    "It does not cover the evaluation counts and the temperature chosen from them, the audit, the "
    "choice of settings, the scenario's list of classes, public or pretraining images, or the same "
    "patient at a second site."
)


def statement_page(result: Result) -> Page:
    sizes, fields = (
        defaultdict[tuple[str, str], list[int]](list),
        defaultdict[str, dict[str, None]](dict),
    )
    for row in (row for row in result.rows("messages") if row["receiver"] == SERVER):
        sizes[row["sender"], row["kind"]].append(int(row["bytes"]))
        fields[row["kind"]] |= dict.fromkeys(row["fields"].split())
    spent = result.summary.get("privacy", {}).get("epsilon", {})
    rows = [
        [site, *(_amount(sizes[site, kind]) for kind in fields), *([spent[site]] if spent else [])]
        for site in dict.fromkeys(site for site, _ in list(sizes))
    ]
    meanings = [
        [kind, ", ".join(names), MEANINGS.get(kind, "Declared by a plug-in.")]
        for kind, names in fields.items()
    ]
    tables = [
        Table(
            "sent",
            "Messages to the server",
            ["site", *fields, *["ε spent"] * bool(spent)],
            rows,
            digits=2,
        ),
        Table("kinds", "What they hold", ["kind", "fields", "meaning"], meanings, text=3),
    ]
    sections = [
        Section("What left each site", tables),
        Section("What protects it", list(protections(result))),
        Section("What was measured", list(_measured(result))),
    ]
    strategy = Path(result.summary["strategy"]).name
    lead = f"Simulated by {strategy}. No image, generator or replay sample left its site."
    if strategy == "joint":
        lead = "A simulated ceiling, which pools all images in one place. It protects nothing."
    return Page(f"Data statement: {result.name}", lead, sections)


def protections(result: Result) -> Iterator[str]:
    settings, kinds = result.scenario["privacy"], {row["kind"] for row in result.rows("messages")}
    if claim := result.summary.get("privacy"):
        against = "all but the server" if claim["unit"] == "site" else "every observer"
        yield (
            f"Differential privacy with ε = {max(claim['epsilon'].values()):.2f} and "
            f"δ = {claim['delta']:g} at each site, for adding or removing one {claim['unit']}, "
            f"over all steps and against {against}."
        )
        yield NOT_COVERED
    else:
        yield "No noise was added, so there is no formal guarantee, for messages or final model."
    if settings.get("secure_aggregation"):
        yield "Secure aggregation hid each upload, but not a class that only one site has."
    if kinds & {"mixtures", "moments", "exemplar sums"} or kinds & {"layout", "weights"} == {
        "layout"
    }:
        least = settings["min_count"]
        yield f"Statistics of fewer than {least} groups at a site were withheld, as a heuristic."
    if result.scenario["strategy"].get("replay") or "memory" in result.scenario["strategy"]:
        yield "Sites kept replay or exemplars, which amounts to keeping those patients' images."


def _measured(result: Result) -> Iterator[Table | str]:
    audits = result.audit["audits"] if result.audit else []
    rows = [
        [OBSERVERS[one["observer"]], one["unit"], best[0], *rate_cells(best[1])[2:5]]
        for one in audits
        if (best := strongest(one))
    ]
    header = ["observer", "unit", "test", "AUC", "found at 10% false alarms", "at 1%"]
    if rows:
        yield Table(
            "measured",
            "The strongest test of who was in the training data. An AUC of 0.5 is chance",
            header,
            rows,
            text=3,
        )
    else:
        yield (
            "No test had enough images."
            if audits
            else "Nothing yet: `fedcss audit` tests this run."
        )


def _amount(sizes: list[int]) -> str:
    return f"{len(sizes)} ({in_units(sum(sizes))})" if sizes else "none"
