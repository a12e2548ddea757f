"""From what a table or a folder says of each image to the items of a catalogue."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND, Task, fold, tidy
from fedcss.data import cells
from fedcss.data.cells import Cell, is_missing, lacks, names_nobody, part_named
from fedcss.data.columns import Role
from fedcss.data.masks import VOID
from fedcss.data.own import OwnData
from fedcss.data.paths import Finder
from fedcss.data.source import Item
from fedcss.data.tables import Row, Table, read_table
from fedcss.scenario.options import LocalPath, Name

UNLABELLED = re.compile(r"un(label+ed|sorted|annotated)|no[ _]label")


@dataclass
class Record:
    """An image as a table or a folder describes it."""

    where: str
    """How messages refer to it."""
    image: Path
    columns: Mapping[str, str]
    masks: list[tuple[str, Path]] = field(default_factory=list)
    """Each with its class, or with none if the file holds them all."""


class RecordedData(OwnData):
    """The keys by which a manifest and folders say whose an image is."""

    columns: dict[Role, Name | None] = {}  # noqa: RUF012
    """The table's own name for each kind of column, as in `{group: patient_id}`.

    A null says that the table has no such column.
    """
    metadata: LocalPath | None = None
    """A further table with a row for each image, which gives it more columns, such as `group`."""
    missing_groups: Literal["error", "separate"] = "error"
    """Whether an image whose group is not known stops the run, or is a group by itself."""

    def read_listing(self, path: Path) -> tuple[Table, str]:
        """A table of images, and its column that names them."""
        column = fold(self.columns.get("image") or "image")
        advice = "; set data.columns.image to the column that names the image files"
        table = read_table(path, (column,), advice)
        if not table.rows:
            raise InputError(f"{path}: has no row below its header")
        return table, column

    def with_metadata(self, table: Table, images: Mapping[int, Path], root: Path) -> Table:
        """Add the columns of `metadata` to a table, given the image of each of its rows."""
        if not self.metadata:
            return table
        metadata, column = self.read_listing(self.metadata)
        found = _rows_by_image(metadata, column, Finder(root, list(set(images.values()))))
        compared = {
            "label",
            "site",
            "group",
            "split",
            *(fold(c or "") for c in self.columns.values()),
        }
        rows, problems = {}, []
        for line, row in table.rows.items():
            if (more := found.get(images[line])) is None:
                problems.append(f"{metadata.path}: has no row for {images[line]}")
                continue
            rows[line] = more | row
            problems += [
                f"{metadata.path}: gives {images[line]} the {key} '{more[key]}', not '{row[key]}'"
                for key in sorted((compared - {column}) & more.keys() & row.keys())
                if not agree(more[key], row[key])
            ]
        if problems:
            raise InputError(*problems)
        return Table(table.path, metadata.columns | table.columns, rows)


def _rows_by_image(table: Table, column: str, finder: Finder) -> dict[Path, Row]:
    """Rows for other images than the finder's do no harm."""
    found: dict[Path, Row] = {}
    for line, row in table.rows.items():
        if not finder.fits(row[column]):
            continue
        try:
            image = finder.find(row[column])
        except ValueError as error:
            raise InputError(f"{table.where(line)}: {error}") from None
        if found.setdefault(image, row) != row:
            raise InputError(f"{table.where(line)}: {image.name} has another row above")
    return found


def agree(one: str, other: str) -> bool:
    """Whether two cells say the same of one image."""
    return (part_named(one) or fold(one)) == (part_named(other) or fold(other))


def items_of(source: RecordedData, records: Sequence[Record], task: Task, root: Path) -> list[Item]:
    """The catalogue, or an InputError for every record with a missing or ambiguous value."""
    if problems := [f"{r.where}: {cause}" for r in records for cause in _gaps(source, r, task)]:
        raise InputError(*problems)
    _check_classes(source, records, task)
    spellings = {role: _spellings(role, records) for role in ("group", "site")}
    known = {fold(name): at for at, name in enumerate(source.class_names(task))}
    items = []
    for name, record in zip(_ids(records, root), records, strict=True):
        columns = {"id": name, **record.columns}
        for role in spellings.keys() & columns.keys():
            columns[role] = spellings[role].get(columns[role], "")
        try:
            items.append(_item(source, name, replace(record, columns=columns), task, known))
        except ValueError as error:
            problems.append(f"{record.where}: {error}")
    if problems:
        raise InputError(*problems)
    return items


def _ids(records: Sequence[Record], root: Path) -> list[str]:
    """Each file's stem or, if stems repeat, its path within the data, which a move leaves alone."""
    images = [record.image for record in records]
    if len({image.stem for image in images}) == len(images):
        return [image.stem for image in images]
    if not all(image.is_relative_to(root) for image in images):
        root = Path(os.path.commonpath([image.parent for image in images]))
    return [image.relative_to(root).as_posix() for image in images]


def _labels(record: Record, task: Task) -> list[str]:
    if task == "classification":
        return [record.columns["label"]]
    return [label for label, _ in record.masks if label]


def _gaps(source: RecordedData, record: Record, task: Task) -> Iterator[str]:
    columns = record.columns
    if "group" in columns and names_nobody(columns["group"]) and source.missing_groups == "error":
        yield (
            f"{lacks('group', columns['group'])}; fill it in, or set data.missing_groups to "
            "separate if each such image is of another patient"
        )
    if "site" in columns and names_nobody(columns["site"]):
        yield f"{lacks('site', columns['site'])}; name the site, or leave the image out"
    if "split" in columns and is_missing(columns["split"]):
        yield f"{lacks('split', columns['split'])}; write train, validation or test"
    elif "split" in columns and not part_named(columns["split"]):
        yield f"the split is '{columns['split']}', not train, validation or test"
    for label in _labels(record, task):
        missing = is_missing(label) or UNLABELLED.fullmatch(fold(label))
        if missing and fold(label) not in map(fold, source.classes):
            fix = ", or list all classes in data.classes if this is one" if label else ""
            yield f"{lacks('label', label)}; label the image or leave it out{fix}"


def _check_classes(source: RecordedData, records: Sequence[Record], task: Task) -> None:
    labels = [Cell(record.where, label) for record in records for label in _labels(record, task)]
    cells.check_spellings("class", labels, source.classes)
    if source.classes:
        return
    firsts = {fold(cell.text): cell for cell in reversed(labels)}
    for name, (where, text) in firsts.items():
        pieces = re.split(r" ?[|;,] ?", name)
        if len(pieces) > 1 and firsts.keys() >= set(pieces):
            raise InputError(
                f"{where}: the label '{text}' lists several classes, but an image has one; "
                "choose it, or list all classes in data.classes if this is one"
            )


def _spellings(role: str, records: Sequence[Record]) -> dict[str, str]:
    found = (Cell(record.where, record.columns.get(role, "")) for record in records)
    return cells.one_spelling(role, [cell for cell in found if not names_nobody(cell.text)])


def _item(source: OwnData, name: str, record: Record, task: Task, known: Mapping[str, int]) -> Item:
    columns = record.columns
    masks = sorted(
        ((tidy(label), path) for label, path in record.masks),
        key=lambda mask: (known.get(fold(mask[0]), 0), fold(mask[0]), mask[1]),
    )
    masked = tuple(label for label, _ in masks if label)
    labels = (tidy(columns["label"]),) if task == "classification" else tuple(dict.fromkeys(masked))
    if strangers := [label for label in labels if known and fold(label) not in known]:
        raise ValueError(f"the class '{strangers[0]}' is not among data.classes")
    if len(masks) > 1 and len(masked) < len(masks):
        raise ValueError(f"has several masks, such as {masks[0][1]}, that name no class")
    if masks and not masked and not source.codes.keys() - {VOID, BACKGROUND}:
        raise InputError("data.classes must give each class its mask value, as in {polyp: 255}")
    files = (str(record.image), *(str(path) for _, path in masks))
    part = part_named(columns.get("split", ""))
    return Item(name, columns.get("group") or name, labels, files, columns, masked, part)


def respelt(items: Sequence[Item], wanted: Iterable[str]) -> tuple[list[Item], list[str]]:
    """Spell each class in one way, as wanted or else as most often, and say what changed."""
    names = [name for item in items for name in item.classes]
    spellings = cells.commonest_spellings(names) | {fold(name): name for name in wanted}
    changed = {n: spellings[fold(n)] for n in dict.fromkeys(names) if spellings[fold(n)] != n}
    if not changed:
        return list(items), []
    spelt = [
        replace(item, classes=tuple(dict.fromkeys(changed.get(c, c) for c in item.classes)))
        for item in items
    ]
    return spelt, [f"the class '{old}' is read as '{new}'" for old, new in changed.items()]
