"""A user's own data, listed in a table."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path, PurePath
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold
from fedcss.core.seeds import digest
from fedcss.data.cells import is_missing, lacks
from fedcss.data.columns import candidates, refuse_overlooked, sounds_like, with_roles
from fedcss.data.images import SUFFIXES
from fedcss.data.paths import Finder
from fedcss.data.records import Record, RecordedData, agree, items_of
from fedcss.data.source import Item, readable_digest
from fedcss.data.tables import Table
from fedcss.scenario.options import LocalPath

ROW = "embedding row"
NOT_CLASSES = ("image", "site", "group", "split", "id")
MASK_PREFIX = "mask_"

T = TypeVar("T")


class Manifest(RecordedData):
    """A table with the columns image, and label or mask; optionally site, group and split."""

    manifest: LocalPath
    """The file of the table, which has a row for each image."""
    root: LocalPath | None = None
    """The folder at which the table's relative paths start. By default, the table's own."""
    embeddings: LocalPath | None = None
    """A `.npy` file with a row of features for each row of the table, in place of images."""

    def catalogue(self, task: Task) -> list[Item]:
        table, column = self.read_listing(self.manifest)
        if self.embedded and (rows := len(self._matrix())) != len(table.rows):
            raise InputError(f"{self.embeddings}: has {rows} rows, the manifest {len(table.rows)}")
        finder = Finder(self.root or self.manifest.parent)
        images = _each_line(table, lambda line: self._image(table.rows[line][column], finder))
        table = with_roles(self.with_metadata(table, images, finder.root), self.columns)
        one_hot = self._one_hot_columns(table) if task == "classification" else []
        mask_columns = self._mask_columns(table) if task == "segmentation" else {}
        refuse_overlooked(table, self.columns, [*one_hot, *mask_columns])
        numbers = {line: str(number) for number, line in enumerate(table.rows)}
        records: dict[Path, Record] = {}

        def add(line: int) -> None:
            row = dict(table.rows[line])
            if one_hot:
                row["label"] = table.columns[table.hot(line, one_hot)]
            if self.embedded:
                row[ROW] = numbers[line]
            masks = self._masks(row, mask_columns, finder)
            _add(records, Record(table.where(line), images[line], row, masks))

        _each_line(table, add)
        if "mask" in mask_columns:
            _refuse_labels_without_masks(list(records.values()))
        return items_of(self, list(records.values()), task, finder.root)

    @property
    def embedded(self) -> bool:
        return self.embeddings is not None

    def vectors(self, items: Sequence[Item]) -> NDArray[np.float32]:
        return self._matrix()[[int(item.columns[ROW]) for item in items]].astype(np.float32)

    def content_digest(self, item: Item) -> str:
        if self.embedded:
            return digest(self.vectors([item]).tobytes().hex())
        return super().content_digest(item)

    def _matrix(self) -> NDArray[np.floating]:
        assert self.embeddings
        return load_matrix(self.embeddings)

    def _image(self, text: str, finder: Finder) -> Path:
        if is_missing(text):
            raise ValueError(lacks("image", text))
        return Path(text) if self.embedded else finder.find(text)

    def _one_hot_columns(self, table: Table) -> list[str]:
        """None are needed if there is a column `label`."""
        if "label" in table.columns:
            return []
        taken = {*NOT_CLASSES, *candidates(table, "split")}
        taken |= {fold(name) for name in self.columns.values() if name}
        flags = [column for column in table.flags() if column not in taken]
        columns = [fold(name) for name in self.classes] or flags
        usable = len(columns) > 1 and table.columns.keys() >= set(columns)
        likely = candidates(table, "label")
        if likely and not (usable and (self.classes or "label" in self.columns)):
            other = f", or to null if {table.listing(columns)} mark the classes" if usable else ""
            raise InputError(
                f"{table.path}: has no column label, but {table.listing(likely)} may hold the "
                f"classes; set data.columns.label to the column that does{other}"
            )
        if not usable:
            raise InputError(
                f"{table.path}: has no column label, nor one of 0 and 1 for each class; set "
                f"data.columns.label to one of {table.listing()}"
            )
        return columns

    def _mask_columns(self, table: Table) -> dict[str, str]:
        """Each column of masks, with the class that its name gives it."""
        named = class_mask_columns(table, self.class_names("segmentation"))
        if "mask" in table.columns:
            others = [column for column in named if _names_files(table, column)]
            if others and "mask" not in self.columns:
                raise InputError(
                    f"{table.path}: has masks both in 'mask' and in {table.listing(others)}; set "
                    "data.columns.mask to mask to use that alone, or to null to use the others"
                )
            return {"mask": ""}
        if not named:
            raise InputError(
                f"{table.path}: has no column mask, nor mask_<class> for each class; name the "
                f"column of masks in data.columns.mask: {table.listing(candidates(table, 'mask'))}?"
            )
        labels = table.values("label") if "label" in table.columns else set()
        if len(named) == 1 and len(labels) > 1 and not (self.classes or "mask" in self.columns):
            ((column, name),) = named.items()
            raise InputError(
                f"{table.path}: the class of a mask may be '{name}' or its row's label; set "
                f"data.columns.mask to {table.columns[column]} for the label, or else to null"
            )
        return named

    def _masks(
        self, row: Mapping[str, str], columns: Mapping[str, str], finder: Finder
    ) -> list[tuple[str, Path]]:
        """`label` names the class of `mask`, unless the classes have values of their own."""
        coded = any(code is not None for code in self.classes.values())
        if "mask" in columns and coded and is_missing(row["mask"]):
            raise ValueError("has no mask; give a frame without a lesion an empty one")
        if "mask" in columns and not coded and "label" in row:
            if not (row["label"] or is_missing(row["mask"])):
                raise ValueError("has a mask but no label")
            columns = {"mask": row["label"]}
        return [
            (label, finder.find(row[column], mask=True))
            for column, label in columns.items()
            if not is_missing(row[column])
        ]


def class_mask_columns(table: Table, declared: Sequence[str] = ()) -> dict[str, str]:
    """The columns `mask_<class>`, each with its class. `mask_path` and the like name none."""
    classes = {
        column: spelt[len(MASK_PREFIX) :]
        for column, spelt in table.columns.items()
        if column.startswith(MASK_PREFIX)
    }
    return {
        column: name
        for column, name in classes.items()
        if fold(name) in map(fold, declared) or not sounds_like("mask", column)
    }


def _names_files(table: Table, column: str) -> bool:
    return any(PurePath(value).suffix in SUFFIXES for value in table.values(column))


def _each_line(table: Table, read: Callable[[int], T]) -> dict[int, T]:
    """Raises one InputError for all the lines that fail."""
    results, problems = {}, []
    for line in table.rows:
        try:
            results[line] = read(line)
        except ValueError as error:
            problems.append(f"{table.where(line)}: {error}")
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*dict.fromkeys(problems))
    return results


def _add(records: dict[Path, Record], record: Record) -> None:
    """An image may have a row for each of its masks."""
    first = records.setdefault(record.image, record)
    if first is record:
        return
    line = first.where.rpartition(": ")[2]
    if not (record.masks and first.masks) or set(record.masks) & set(first.masks):
        raise ValueError(f"{record.image.name} is already listed in {line}")
    for column in ("site", "group", "split"):
        if not agree(first.columns.get(column, ""), record.columns.get(column, "")):
            raise ValueError(f"{record.image.name} has another {column} in {line}")
    first.masks += record.masks


def _refuse_labels_without_masks(records: Sequence[Record]) -> None:
    """A frame without a mask is healthy, which it is not if its label is a class of lesion."""
    classes = {fold(label) for record in records for label, _ in record.masks if label}
    if problems := [
        f"{record.where}: has the label '{label}' but no mask; add its mask, or leave it out"
        for record in records
        if not record.masks and fold(label := record.columns.get("label", "")) in classes
    ]:
        raise InputError(*problems)


def load_matrix(path: Path) -> NDArray[np.floating]:
    """(images, features), mapped to memory."""
    return _load_matrix(str(path), readable_digest(str(path)))


@lru_cache(maxsize=64)
def _load_matrix(path: str, _content: str) -> NDArray[np.floating]:
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: not a .npy file of numbers ({error})") from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu" or not matrix.size:
        raise InputError(f"{path}: expected numbers shaped (images, features), not {matrix.shape}")
    if len(bad := np.flatnonzero(~np.isfinite(matrix).all(1))):
        raise InputError(f"{path}: row {bad[0]} is not finite")
    return matrix
