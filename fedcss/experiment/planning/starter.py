"""`fedcss init`: a commented scenario that runs on the data in some folders."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL, SERVER, fold, tidy
from fedcss.data.cells import commonest_spellings
from fedcss.data.layouts.layout import some
from fedcss.data.renaming import checked, misfits
from fedcss.experiment.planning.found_data import FoundData, find_data
from fedcss.store.files import write_text

FEWEST_FOR_TWO_SITES = 40
"""Groups of the rarest class. With fewer, two sites would each withhold it."""

TEMPLATE = """\
# Check it with `fedcss check FILE`, and run it with `fedcss run FILE`.
task: {task}
data:
{data}  image_size: 224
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


@dataclass(frozen=True)
class _Site:
    name: str
    data: FoundData
    classes: set[str]
    selection: str = ""
    """The line that says which of the images it holds, if not all."""


def write_starter(
    folders: Sequence[Path], external: Sequence[Path], rename: Mapping[str, str], out: Path
) -> Path:
    """Where a key has to settle something, the scenario is written and an InputError names it."""
    if out.exists():
        raise InputError(f"{out}: exists already; use another --out")
    if not folders:
        raise InputError("name at least one folder of data to train on")
    paths = [*folders, *external]
    if twice := [path for path, n in Counter(map(Path.resolve, paths)).items() if n > 1]:
        raise InputError(f"{twice[0]}: is named twice")
    found = [find_data(path, checked(rename)) for path in paths]
    members, outsiders = found[: len(folders)], found[len(folders) :]
    for data in found:
        _check_task(data, found[0])
    for data in members:
        _check_labels(data, alone=len(members) == 1)
    listed = {
        name for data in found for name in (*data.layout.data.get("rename", ()), *data.classes)
    }
    if strangers := [f"--rename: {cause}" for cause in misfits(rename, sorted(listed))]:
        raise InputError(*strangers)
    write_text(out, _scenario(members, outsiders, out), private=False)
    if problems := [*(p for data in found for p in data.problems), *_unmatched(members, outsiders)]:
        raise InputError(*problems, f"wrote {out}; settle this there, then: fedcss check {out}")
    return out


def _check_task(data: FoundData, first: FoundData) -> None:
    if data.layout.task != first.layout.task:
        raise InputError(
            f"{data.path} holds data for {data.layout.task}, but {first.path} for "
            f"{first.layout.task}; a scenario has one task"
        )


def _check_labels(data: FoundData, *, alone: bool) -> None:
    """Beside other data sets, one may well have a single class."""
    fewest, most = 1 + alone, max(2, len(data.items) / 2)
    classifying = data.layout.task == "classification"
    if classifying and data.items and not fewest <= len(data.classes) <= most:
        raise InputError(
            f"{data.path}: {len(data.items)} images would have {len(data.classes)} different "
            f"labels ({some(data.classes)}), which cannot be their classes; call the column of "
            "classes label"
        )


def _unmatched(members: Sequence[FoundData], outsiders: Sequence[FoundData]) -> Iterator[str]:
    """Classes are matched by name, so one whose name was made up is not matched at all."""
    for data in (*members, *outsiders):
        others = {name for other in members if other is not data for name in other.classes}
        strangers = [name for name in data.classes if fold(name) not in map(fold, others)]
        if not (data in outsiders and strangers == data.classes):
            strangers = [name for name in strangers if name in data.unnamed_classes]
        if others and strangers:
            yield (
                f"{data.path}: no other data set has a class called {some(strangers)}; say what "
                f"it is with `rename` in its data, or start again with --rename "
                f"'{strangers[0]}=NAME'. The others have {some(others)}"
            )


def _scenario(members: Sequence[FoundData], outsiders: Sequence[FoundData], out: Path) -> str:
    found, task = (*members, *outsiders), members[0].layout.task
    items = [(at, item) for at, data in enumerate(members) for item in data.items]
    sizes = Counter(c for *_, c in {(at, i.group, fold(c)) for at, i in items for c in i.classes})
    spellings = commonest_spellings(name for data in members for name in data.classes)
    ranked = sorted(spellings.values(), key=lambda name: (-sizes[fold(name)], name))
    divisible = len(members) == 1 and min(sizes.values(), default=0) >= FEWEST_FOR_TWO_SITES
    sites = [
        site
        for data in found
        for site in _sites(data, divided=divisible and data in members, alone=len(found) == 1)
    ]
    shared = _shared(members, outsiders, sites)
    lines, taken = [], {ALL, SERVER}
    for site in sites:
        names = chain([site.name], (f"{site.name}-{number}" for number in count(2)))
        taken.add(name := next(name for name in names if name not in taken))
        keys = [site.selection] if site.selection else []
        if site.data is not shared:
            keys += ["data:", *_keys(site.data, out)]
        keys += ["role: external"] if site.data in outsiders else _arrivals(site, ranked)
        lines += [f"  {_spell(name)}:", *(f"    {key}" for key in keys)]
    return TEMPLATE.format(
        task=task,
        data="".join(f"{line}\n" for line in (_keys(shared, out) if shared else ())),
        sites="\n".join(lines) if len(found) > 1 or (items and ranked) else UNREAD_SITES,
        layers=", layers: 3" if task == "segmentation" else "",
        strategy=STRATEGIES[task],
    )


def _shared(
    members: Sequence[FoundData], outsiders: Sequence[FoundData], sites: Sequence[_Site]
) -> FoundData | None:
    """The data set that becomes the scenario's `data`, so that its sites need not repeat its keys.

    Another of the same format would inherit those keys, which were not found for it.
    """
    formats = Counter(data.layout.data["format"] for data in (*members, *outsiders))
    for data in members:
        several = formats.total() == 1 or sum(site.data is data for site in sites) > 1
        if several and formats[data.layout.data["format"]] == 1:
            return data
    return None


def _keys(data: FoundData, out: Path) -> Iterator[str]:
    comments = data.layout.comments
    for key, value in data.layout.data.items():
        comment = f"   # {tidy(comments[key])}" if key in comments else ""
        yield f"  {key}: {_spell(value, out)}{comment}"


def _sites(data: FoundData, *, divided: bool, alone: bool) -> list[_Site]:
    """The sites that the data name, or else two or one. Unread masks may show any class."""
    classes = set(data.classes)
    if column := data.site_column:
        shown = {
            n: {c for item in held for c in item.classes} for n, held in data.by_site().items()
        }
        return [
            _Site(name, data, shown[name] or classes, f"select: {{{column}: {_spell(name)}}}")
            for name in shown
        ]
    if divided:
        return [_Site(name, data, classes, "share: 0.5") for name in ("north", "south")]
    return [_Site("hospital" if alone else data.name, data, classes)]


def _arrivals(site: _Site, ranked: Sequence[str]) -> list[str]:
    """The commoner half of the classes arrives first."""
    first, held, lines = max(2, len(ranked) // 2), set(map(fold, site.classes)), ["arrivals:"]
    for step, names in enumerate((ranked[:first], ranked[first:])):
        if arriving := [name for name in names if fold(name) in held]:
            lines.append(f"  - {{step: {step}, classes: {_spell(arriving)}}}")
    return lines


def _spell(value: Any, out: Path | None = None) -> str:
    """JSON is YAML too, and keeps any name as text. A path starts at the scenario's folder."""
    if isinstance(value, Path) and out:
        value = os.path.relpath(value.resolve(), out.resolve().parent)
    return json.dumps(value, ensure_ascii=False)
