"""From what a table or a folder says of each image to the items of a catalogue."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND, Task, fold
from fedcss.data.masks import VOID
from fedcss.data.own import OwnData
from fedcss.data.source import Item, Part

PART_NAMES: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class Record:
    """An image as a table or a folder describes it."""

    where: str
    """How messages refer to it."""
    image: Path
    columns: Mapping[str, str]
    masks: list[tuple[str, Path]] = field(default_factory=list)
    """Each with its class, or with none if the file holds them all."""


def items_of(source: OwnData, records: Sequence[Record], task: Task) -> list[Item]:
    """An item's id is its file's stem, unless stems repeat."""
    unique = max(Counter(record.image.stem for record in records).values()) == 1
    known = {fold(name): at for at, name in enumerate(source.class_names(task))}
    items, problems = [], []
    for record in records:
        name = record.image.stem if unique else str(record.image)
        try:
            items.append(_item(source, name, record, task, known))
        except ValueError as error:
            problems.append(f"{record.where}: {error}")
    if problems:
        raise InputError(*problems)
    return items


def _item(source: OwnData, name: str, record: Record, task: Task, known: Mapping[str, int]) -> Item:
    columns = {"id": name, **record.columns}
    for column in ("group", "split", "site", *["label"] * (task == "classification")):
        if columns.get(column) == "":
            raise ValueError(f"has no {column}")
    if "split" in columns and fold(columns["split"]) not in PART_NAMES:
        raise ValueError(f"the split is '{columns['split']}', not train, validation or test")
    masks = sorted(record.masks, key=lambda mask: (known.get(fold(mask[0]), 0), mask))
    masked = tuple(label for label, _ in masks if label)
    labels = (columns["label"],) if task == "classification" else tuple(dict.fromkeys(masked))
    if strangers := [label for label in labels if known and fold(label) not in known]:
        raise ValueError(f"the class '{strangers[0]}' is not among data.classes")
    if len(masks) > 1 and len(masked) < len(masks):
        raise ValueError(f"has several masks, such as {masks[0][1]}, that name no class")
    if masks and not masked and not source.codes.keys() - {VOID, BACKGROUND}:
        raise InputError("data.classes must give each class its mask value, as in {polyp: 255}")
    files = (str(record.image), *(str(path) for _, path in masks))
    part = PART_NAMES[fold(columns["split"])] if "split" in columns else None
    return Item(name, columns.get("group", name), labels, files, columns, masked, part)


def respelt(items: Sequence[Item], wanted: Iterable[str]) -> tuple[list[Item], list[str]]:
    """Spell each class in one way, as wanted or else as most often, and say what changed."""
    counts = Counter(name for item in items for name in item.classes)
    spellings = {
        fold(name): name for name in (*sorted(counts, key=lambda n: (counts[n], n)), *wanted)
    }
    changed = {name: spellings[fold(name)] for name in counts if spellings[fold(name)] != name}
    if not changed:
        return list(items), []
    spelt = [
        replace(item, classes=tuple(dict.fromkeys(changed.get(c, c) for c in item.classes)))
        for item in items
    ]
    return spelt, [f"the class '{old}' is read as '{new}'" for old, new in changed.items()]
