"""`fedcss init`: a commented scenario that runs on the data in a folder."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.labels import fold, tidy
from fedcss.data.cells import commonest_spellings, names_nobody
from fedcss.data.images import suggest_range
from fedcss.data.layouts.layout import Layout, some
from fedcss.data.layouts.recognition import recognise
from fedcss.data.own import OwnData
from fedcss.data.records import respelt
from fedcss.data.source import Item
from fedcss.experiment.planning.lookup import DATA_FORMATS
from fedcss.experiment.planning.survey import survey
from fedcss.store.files import write_text

MOST_LISTED = 10
FEWEST_FOR_TWO_SITES = 40
"""Groups of the rarest class. With fewer, two sites would each withhold it."""

TEMPLATE = """\
# Check it with `fedcss check FILE`, and run it with `fedcss run FILE`.
task: {task}
data:
{data}
  image_size: 224
  # The split is by group. Give each patient's images one group, or the scores will flatter.
  split: {{test: 0.2, validation: 0.1, seed: 0}}

# Who holds which images, and at which step each class arrives there.
sites:
{sites}

# The backbone is downloaded once. Without a network, name a weights file and its architecture.
model: {{backbone: vit_small_patch14_dinov2.lvd142m{layers}}}
{strategy}
privacy:
  min_count: 10   # statistics of a class with fewer groups at a site are withheld
  # dp: {{epsilon: 4}}

# sweep:
#   data.split.seed: [0, 1, 2]
"""
STRATEGIES = {
    "classification": "strategy: {name: gmm}   # lda is more accurate, and reveals more",
    "segmentation": "strategy: {name: ridge}   # minutes on a CPU\n"
    "# strategy: {name: sure, replay: {generator: singan}, loss: san_ce}   # on a GPU",
}
UNREAD_SITES = "  count: 1   # for now; once the data can be read, say who holds what"


def write_starter(folder: Path, out: Path) -> Path:
    """Where a key has to settle something, the scenario is written and an InputError names it."""
    if out.exists():
        raise InputError(f"{out}: exists already; use another --out")
    layout = recognise(folder.absolute())
    source = DATA_FORMATS[layout.data["format"]].model_validate(layout.data)
    items: list[Item] = []
    problems = [f"{folder}: {doubt}" for doubt in layout.doubts]
    try:
        items = source.catalogue(layout.task)
        if isinstance(source, OwnData):
            layout.data |= suggest_range([Path(item.files[0]) for item in items])
            source = type(source).model_validate(layout.data)
        items = survey(source, layout.task).items
        _check_classes(folder, layout, items)
    except InputError as error:
        if not any(f"data.{key}" in str(error) for key in type(source).model_fields):
            raise InputError(*_first(error.problems)) from None
        problems += _first(error.problems)
    items, _ = respelt(items, declared := source.class_names(layout.task))
    write_text(out, _scenario(layout, _sites(items, declared), out), private=False)
    if problems:
        raise InputError(*problems, f"wrote {out}; settle this there, then: fedcss check {out}")
    return out


def _first(problems: Sequence[str]) -> list[str]:
    if len(problems) <= MOST_LISTED:
        return list(problems)
    return [*problems[:MOST_LISTED], f"... and {len(problems) - MOST_LISTED} more"]


def _check_classes(folder: Path, layout: Layout, items: Sequence[Item]) -> None:
    classes = {fold(name) for item in items for name in item.classes}
    if not classes:
        raise InputError(f"{folder}: no image shows a class")
    if layout.task == "classification" and not 1 < len(classes) <= max(2, len(items) / 2):
        raise InputError(
            f"{folder}: {len(items)} images would have {len(classes)} different labels "
            f"({some(classes)}), which cannot be their classes; call the column of classes label"
        )


def _scenario(layout: Layout, sites: Iterable[str], out: Path) -> str:
    lines = []
    for key, value in layout.data.items():
        comment = f"   # {tidy(layout.comments[key])}" if key in layout.comments else ""
        lines.append(f"  {key}: {_spell(value, out)}{comment}")
    return TEMPLATE.format(
        task=layout.task,
        data="\n".join(lines),
        sites="\n".join(sites),
        layers=", layers: 3" if layout.task == "segmentation" else "",
        strategy=STRATEGIES[layout.task],
    )


def _sites(items: Sequence[Item], declared: Sequence[str]) -> Iterator[str]:
    """The commoner half of the classes arrives first. Unread masks may show any class."""
    sizes = Counter(name for _, name in {(item.group, c) for item in items for c in item.classes})
    ranked = sorted(sizes, key=lambda name: (-sizes[name], name)) or list(declared)
    if not (items and ranked):
        yield UNREAD_SITES
        return
    steps = [ranked[: max(2, len(ranked) // 2)], ranked[max(2, len(ranked) // 2) :]]
    column = next((name for name in ("site", "source") if _names_sites(items, name)), None)
    sites: dict[str, tuple[str, set[str]]] = {}
    if column:
        held = defaultdict[str, set[str]](set)
        spellings = commonest_spellings(tidy(item.columns[column]) for item in items)
        for item in items:
            held[spellings[fold(item.columns[column])]].update(item.classes)
        sites = {
            name: (f"select: {{{column}: {_spell(name)}}}", held[name] or set(ranked))
            for name in sorted(held)
        }
    else:
        names = ("north", "south") if sizes[ranked[-1]] >= FEWEST_FOR_TWO_SITES else ("hospital",)
        sites = dict.fromkeys(names, (f"share: {1 / len(names):g}", set(ranked)))
    for name, (selection, classes) in sites.items():
        yield f"  {_spell(name)}:\n    {selection}\n    arrivals:"
        for step, arriving in enumerate([c for c in names if c in classes] for names in steps):
            if arriving:
                yield f"      - {{step: {step}, classes: {_spell(arriving)}}}"


def _names_sites(items: Sequence[Item], column: str) -> bool:
    return not any(names_nobody(item.columns.get(column, "")) for item in items)


def _spell(value: Any, out: Path | None = None) -> str:
    """JSON is YAML too, and keeps any name as text. A path starts at the scenario's folder."""
    if isinstance(value, Path) and out:
        value = os.path.relpath(value.resolve(), out.resolve().parent)
    return json.dumps(value, ensure_ascii=False)
