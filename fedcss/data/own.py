"""What the two formats for a user's own data share: classes, mask codes, ids and splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND, Task, fold
from fedcss.core.seeds import digest
from fedcss.data.masks import VOID, Code, Mask, coded_masks
from fedcss.data.source import Item, Part, Source
from fedcss.scenario.options import Name, invalid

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


def _as_mapping(value: Any) -> Any:
    return dict.fromkeys(value) if isinstance(value, list | tuple) else value


def _is_coded(item: Item) -> bool:
    return len(item.files) > 1 and not item.masked


class OwnData(Source):
    """The keys of both formats."""

    tasks = ("segmentation", "classification")

    classes: Annotated[dict[Name, Code | None], BeforeValidator(_as_mapping)] = {}  # noqa: RUF012
    """The classes in order, each with its value or colour if one mask file holds them all."""
    ignore: Code | None = None
    """The value or colour of pixels that are neither trained on nor scored."""

    @model_validator(mode="after")
    def _one_code_each(self) -> Self:
        codes = list(self._codes.values())
        if len(set(codes)) < len(codes):
            raise invalid([(("classes",), "two classes have the same value or colour")])
        if len(set(map(type, codes))) > 1:
            raise invalid([(("classes",), "give numbers or colours, not both")])
        return self

    @property
    def _codes(self) -> dict[str, int | str]:
        named = {BACKGROUND if fold(n) == BACKGROUND else n: c for n, c in self.classes.items()}
        return {name: c for name, c in (named | {VOID: self.ignore}).items() if c is not None}

    def class_names(self, task: Task) -> tuple[str, ...]:
        return tuple(name for name in self.classes if fold(name) != BACKGROUND)

    def read_masks(self, item: Item) -> dict[str, Mask]:
        return (
            coded_masks(item.files[1], self._codes) if _is_coded(item) else super().read_masks(item)
        )

    def content_digest(self, item: Item) -> str:
        content = super().content_digest(item)
        return digest(content, self._codes) if _is_coded(item) else content

    def _items(self, records: Sequence[Record], task: Task) -> list[Item]:
        """An item's id is its file's stem, unless stems repeat."""
        unique = max(Counter(record.image.stem for record in records).values()) == 1
        known = {fold(name): at for at, name in enumerate(self.class_names(task))}
        items, problems = [], []
        for record in records:
            name = record.image.stem if unique else str(record.image)
            try:
                items.append(self._item(name, record, task, known))
            except ValueError as error:
                problems.append(f"{record.where}: {error}")
        if problems:
            raise InputError(*problems)
        return items

    def _item(self, name: str, record: Record, task: Task, known: Mapping[str, int]) -> Item:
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
        if masks and not masked and not self._codes.keys() - {VOID, BACKGROUND}:
            raise InputError("data.classes must give each class its mask value, as in {polyp: 255}")
        files = (str(record.image), *(str(path) for _, path in masks))
        part = PART_NAMES[fold(columns["split"])] if "split" in columns else None
        return Item(name, columns.get("group", name), labels, files, columns, masked, part)
