"""What the levels of folders above the images stand for, and what file names tell."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from fedcss.core.labels import fold
from fedcss.data.cells import part_named
from fedcss.data.columns import FEWEST_GROUPS, PERSON, RECORDING, SITE
from fedcss.data.layouts.layout import Layout, some

Folder = tuple[str, ...]

MOST_NUMBERED_CLASSES = 10
"""More folders than this, named by number and with few images each, are rather patients."""
FEW_IMAGES = 30
MOST_SITES = 10

_GROUP_WORD = f"p|{PERSON}|{RECORDING}"
_KINDS = {
    "group": rf"({_GROUP_WORD})[ _-]?(id)?[ _-]?\d.*|(patient|subject|video)[ _-].+",
    "site": rf".*({SITE}).*|north|south|east|west",
    "batch": r"(.*[ _-])?(part|batch|fold|chunk|dis[ck]|images?|imgs?|data(set)?)[ _-]?\d*|\d+x",
    "label": r"(class|grade|stage|type|label)[ _-]?\w{1,3}",
}
"""A level is of a kind if all its names fit."""
_DIAGNOSIS = re.compile(
    r"benign|malignant|(ab)?normal|healthy|positive|negative|mel|nv|bcc|na?evus|polyps?|ulcers?"
    r"|.*(oma|itis|osis|cancer|tumou?r)"
)
_GROUP_PATTERNS = (r"^(.+)\.rf\.[0-9a-f]+$", r"(?:^|[ _-])({word}[ _-]?\d+)(?:[ _-]|$)")
"""Roboflow's augmented copies of one picture, and names such as `patient12_3`."""


def add_levels(layout: Layout, folders: Sequence[Folder]) -> None:
    """Set `levels`. Classification needs a level of classes, and segmentation may have one."""
    depth = Counter(map(len, folders)).most_common(1)[0][0]
    folders = [parts for parts in folders if len(parts) == depth]
    names = [Counter(parts[at] for parts in folders) for at in range(depth)]
    kinds = [_kind(level) for level in names]
    if layout.task == "classification":
        _choose_label(layout, kinds, names, folders)
    levels: list[str] = []
    for at, kind in enumerate(kinds):
        kind = kind or _likely_kind(names[at], above_classes="label" in kinds[at:])
        if not kind and not {"group", "label"} <= {*kinds[:at], *levels}:
            layout.doubts.append(
                f"the folders {some(names[at])} may be patients, sites or something else; name "
                f"'level {at + 1}' in data.levels group or site, or leave it if it is neither"
            )
        levels.append(kind if kind and kind not in levels else f"level {at + 1}")
    if levels:
        layout.data["levels"] = levels
        layout.comments["levels"] = "what each level of folders stands for"


def add_pattern(layout: Layout, images: Sequence[Path]) -> None:
    """Set `pattern`, if every file's name holds a group and some share it."""
    if "group" in layout.data.get("levels", ()):
        return
    words = re.findall(rf"(?<![a-z])({_GROUP_WORD})[ _-]?\d", fold(images[0].stem))
    patterns = [_GROUP_PATTERNS[0], *(_GROUP_PATTERNS[1].format(word=w[0]) for w in words)]
    for pattern in patterns:
        found = [re.search(pattern, path.stem, re.IGNORECASE) for path in images]
        if all(found) and 1 < len({one[1] for one in found if one}) < len(images):
            layout.data["pattern"] = pattern
            layout.comments["pattern"] = "files that agree in this part of their name are one group"
            return


def _kind(level: Counter[str]) -> str:
    """What the names alone show, or nothing."""
    if all(map(part_named, level)):
        return "split"
    if len(level) == 1:
        return "folder"
    names = [fold(name) for name in level]
    for kind, pattern in _KINDS.items():
        if all(re.fullmatch(pattern, name) for name in names):
            return kind
    if any(map(_DIAGNOSIS.fullmatch, names)):
        return "label"
    many = len(level) > MOST_NUMBERED_CLASSES and level.total() < FEW_IMAGES * len(level)
    return "group" if many and _all_numbered(level) else ""


def _likely_kind(level: Counter[str], *, above_classes: bool) -> str:
    """For a level that does not hold the classes: several ids are patients, a few names sites."""
    if _all_numbered(level) and len(level) >= FEWEST_GROUPS:
        return "group" if not above_classes or len(level) > MOST_SITES else ""
    return "site" if above_classes and len(level) <= MOST_SITES else ""


def _all_numbered(names: Collection[str]) -> bool:
    return all(re.search(r"\d", name) for name in names)


def _choose_label(
    layout: Layout, kinds: list[str], names: Sequence[Counter[str]], folders: Sequence[Folder]
) -> None:
    """Mark one of the `kinds` as the label, and doubt it if another level could be that too."""
    labels = [at for at, kind in enumerate(kinds) if kind == "label"]
    free = labels or [at for at, kind in enumerate(kinds) if not kind]
    if len(free) > 1:
        free = [at for at in free if not _all_numbered(names[at])] or free
    if not free:
        return
    chosen = free[0]
    if len(free) > 1:
        outer, inner = free[:2]
        parents = Counter(name for _, name in {(parts[outer], parts[inner]) for parts in folders})
        if parents.total() >= 1.5 * len(parents):
            chosen = inner
        if chosen == inner or not _all_numbered(names[inner]):
            layout.doubts.append(
                f"the classes may be {some(names[outer])} or {some(names[inner])}; see that "
                "data.levels has label in the right place"
            )
    kinds[chosen] = "label"
