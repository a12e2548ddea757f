"""`fedcss init`: a commented scenario that runs on the data in a folder."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.labels import fold
from fedcss.data.layouts import recognise
from fedcss.data.records import respelt
from fedcss.data.source import Item
from fedcss.experiment.planning.lookup import DATA_FORMATS
from fedcss.experiment.planning.survey import survey
from fedcss.store.files import write_text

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
model: {{backbone: vit_small_patch14_dinov2.lvd142m, layers: {layers}}}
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
ADVICE = {
    "classes": "rename these as you like; where masks overlap, the later class wins",
    "levels": "what each level of folders stands for",
}


def write_starter(folder: Path, out: Path) -> Path:
    if out.exists():
        raise InputError(f"{out}: exists already; use another --out")
    task, data = recognise(folder.absolute())
    source = DATA_FORMATS[data["format"]].model_validate(data)
    items, _ = respelt(survey(source, task).items, source.class_names(task))
    if not any(item.classes for item in items):
        raise InputError(f"{folder}: no image shows a class")
    lines = (
        f"  {key}: {_spell(value, out)}" + (f"   # {ADVICE[key]}" if key in ADVICE else "")
        for key, value in data.items()
    )
    text = TEMPLATE.format(
        task=task,
        data="\n".join(lines),
        sites="\n".join(_sites(items)),
        layers=3 if task == "segmentation" else 1,
        strategy=STRATEGIES[task],
    )
    write_text(out, text, private=False)
    return out


def _sites(items: Sequence[Item]) -> Iterator[str]:
    """The commoner half of the classes arrives first."""
    sizes = Counter(name for _, name in {(item.group, c) for item in items for c in item.classes})
    ranked = sorted(sizes, key=lambda name: (-sizes[name], name))
    steps = [ranked[: max(2, len(ranked) // 2)], ranked[max(2, len(ranked) // 2) :]]
    column = next((name for name in ("site", "source") if name in items[0].columns), None)
    sites: dict[str, tuple[str, set[str]]] = {}
    if column:
        held, spelling = defaultdict[str, set[str]](set), dict[str, str]()
        for item in items:
            held[spelling.setdefault(fold(item.columns[column]), item.columns[column])].update(
                item.classes
            )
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


def _spell(value: Any, out: Path | None = None) -> str:
    """JSON is YAML too, and keeps any name as text. A path starts at the scenario's folder."""
    if isinstance(value, Path) and out:
        value = os.path.relpath(value.resolve(), out.resolve().parent)
    return json.dumps(value, ensure_ascii=False)
