"""A user's own data, listed in a table."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold
from fedcss.core.seeds import digest
from fedcss.data.own import OwnData
from fedcss.data.paths import Finder
from fedcss.data.records import Record, items_of
from fedcss.data.source import Item, readable_digest
from fedcss.data.tables import Row, Table, read_table
from fedcss.scenario.options import LocalPath

ROW = "embedding row"
NOT_CLASSES = ("image", "site", "group", "split", "id")
MASK_PREFIX = "mask_"


class Manifest(OwnData):
    """A table with the columns image, and label or mask; optionally site, group and split."""

    manifest: LocalPath
    root: LocalPath | None = None
    """Where the table's relative paths start. By default, in its own folder."""
    embeddings: LocalPath | None = None
    """A `.npy` file with a row of features for each row of the table, in place of images."""

    def catalogue(self, task: Task) -> list[Item]:
        table = read_table(self.manifest, ("image",))
        if not table.rows:
            raise InputError(f"{table.path}: has no row below its header")
        if self.embedded and (rows := len(self._matrix())) != len(table.rows):
            raise InputError(f"{self.embeddings}: has {rows} rows, the manifest {len(table.rows)}")
        one_hot = self._one_hot_columns(table) if task == "classification" else ()
        if task == "segmentation" and not any(map(_holds_masks, table.columns)):
            raise InputError(f"{table.path}: has no column mask, nor mask_<class> for each class")
        finder = Finder(self.root or self.manifest.parent)
        records: dict[Path, Record] = {}
        problems = []
        for number, (line, row) in enumerate(table.rows.items()):
            where = f"{table.path}: line {line}"
            try:
                if one_hot:
                    row = row | {"label": table.columns[table.hot(line, one_hot)]}
                if self.embedded:
                    record = Record(where, Path(row["image"]), row | {ROW: str(number)})
                else:
                    masks = self._masks(table, row, finder) if task == "segmentation" else []
                    record = Record(where, finder.find(row["image"]), row, masks)
                _add(records, record)
            except ValueError as error:
                problems.append(f"{where}: {error}")
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        return items_of(self, list(records.values()), task)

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

    def _one_hot_columns(self, table: Table) -> list[str]:
        if "label" in table.columns:
            return []
        named = [fold(name) for name in self.classes]
        columns = named or [column for column in table.flags() if column not in NOT_CLASSES]
        if len(columns) < 2 or not table.columns.keys() >= set(columns):
            raise InputError(
                f"{table.path}: has no column label, nor one of 0 and 1 for each class"
            )
        return columns

    def _masks(self, table: Table, row: Row, finder: Finder) -> list[tuple[str, Path]]:
        """`label` names the class of `mask`, unless the classes have values of their own."""
        coded = any(code is not None for code in self.classes.values())
        if row.get("mask") == "" and coded:
            raise ValueError("has no mask; give a frame without a lesion an empty one")
        labels = {
            column: table.columns[column][len(MASK_PREFIX) :]
            for column in row
            if _holds_masks(column)
        }
        if "mask" in row:
            labels = {"mask": "" if coded else row.get("label", "")}
        return [
            (label, finder.find(row[column])) for column, label in labels.items() if row[column]
        ]


def _holds_masks(column: str) -> bool:
    return column == "mask" or column.startswith(MASK_PREFIX)


def _add(records: dict[Path, Record], record: Record) -> None:
    """An image may have a row for each of its masks."""
    first = records.setdefault(record.image, record)
    if first is record:
        return
    line = first.where.rpartition(": ")[2]
    if not record.masks or set(record.masks) & set(first.masks):
        raise ValueError(f"{record.image.name} is already listed in {line}")
    for column in ("site", "group", "split"):
        if first.columns.get(column) != record.columns.get(column):
            raise ValueError(f"{record.image.name} has another {column} in {line}")
    first.masks += record.masks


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
