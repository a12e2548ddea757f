"""The section on replay: how it was made, where it was used, and how closely it copies."""

from collections import defaultdict
from collections.abc import Iterator

from fedcss.report.audit_page import copying_table
from fedcss.report.blocks import Block, Section, Table
from fedcss.report.method_words import introduction
from fedcss.report.result import Result

SAID_IN_WORDS = ("per_class", "sources_per_class", "entropy_threshold", "batch_share", "mixing")
PICTURES = (
    "A sample may copy the patient's image that it was made from, so this page shows none. "
    "`fedcss report --pictures` sets source, true mask, sample and label side by side, in "
    "private/pictures/index.html."
)


def replay_section(result: Result) -> Iterator[Section]:
    """Yield the section if the run has replay. A run of one step makes none."""
    if not (result.setting("strategy.replay") and len(result.steps) > 1):
        return
    blocks: list[Block] = [
        introduction(result, "generator", "strategy.replay.generator", SAID_IN_WORDS),
        " ".join(_how_it_is_used(result)),
        *_replayed_classes(result),
    ]
    if result.audit and result.audit["copying"]:
        blocks.append(copying_table(result.audit["copying"]))
    yield Section("Replay", [*blocks, PICTURES])


def _how_it_is_used(result: Result) -> Iterator[str]:
    replay = result.setting("strategy.replay")
    sources = min(replay["sources_per_class"], replay["per_class"])
    if dp := _dp_of_records(result):
        yield f"As a step ends, each image becomes a source with the chance {dp['replay_rate']:g}."
    else:
        yield (
            f"As a step ends, each site makes {replay['per_class']} samples of each class that "
            f"arrived, from the {sources} images in which the model finds that class best."
        )
    yield (
        "The model labels the samples, and a pixel is ignored once its entropy reaches "
        f"{replay['entropy_threshold']:.0%} of the highest possible."
    )
    if dp or replay.get("mixing") == "pooled":
        yield "In later steps the samples are shuffled in with the current images."
    elif share := replay.get("batch_share"):
        yield f"In later steps they fill {share:.0%} of every batch (MB-PR)."
    else:
        yield "In later steps every batch holds both samples and current images (MB-PR)."


def _dp_of_records(result: Result) -> dict[str, float] | None:
    dp = result.setting("privacy.dp")
    return dp if dp and dp["unit"] != "site" else None


def _replayed_classes(result: Result) -> Iterator[Table]:
    """Yield the classes that reached each site before each step at which it is there."""
    earlier: dict[str, dict[str, int]] = defaultdict(dict)
    present = set()
    for row in result.rows("arrivals"):
        present.add((row["site"], int(row["step"])))
        if row["class"] and row["images"] != "0":
            earlier[row["site"]].setdefault(row["class"], int(row["step"]))

    def replayed(site: str, step: int) -> str | None:
        classes = [name for name, first in earlier[site].items() if first < step]
        return ", ".join(classes) if classes and (site, step) in present else None

    if rows := [[site, *(replayed(site, step) for step in result.steps[1:])] for site in earlier]:
        header = ["site", *(f"step {step}" for step in result.steps[1:])]
        yield Table("replay", "The classes that each site can replay", header, rows, len(header))
