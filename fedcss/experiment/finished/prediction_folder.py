"""The folder that `predict` writes to, in which it replaces only its own, unedited files.

A hidden record lists each file that was written, with a digest of its content, and each image that
was predicted, with its row of the table. Later predictions add to that table.
"""

import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain, count
from pathlib import Path

from pydantic import TypeAdapter

from fedcss.core.errors import InputError
from fedcss.core.labels import fold
from fedcss.core.seeds import file_digest
from fedcss.store.files import write_csv, write_json

TABLE, LEGEND, RECORD = "predictions.csv", "classes.csv", ".fedcss-predictions.json"
ADVICE = "use another --out"

Row = list[str | float]


@dataclass(frozen=True)
class Record:
    """What earlier predictions have left in a folder. Images are known by their absolute paths."""

    model: str = ""
    """A digest of the model that made the rows."""
    files: dict[str, list[str]] = field(default_factory=dict)
    """By name, the digests of the contents that `predict` has given a file."""
    masks: dict[str, str] = field(default_factory=dict)
    """By image, the name of its mask."""
    rows: dict[str, Row] = field(default_factory=dict)
    """By image, its row of the table."""


_RECORD = TypeAdapter(Record)


class PredictionFolder:
    """The folder that `predict` writes to. Nothing in it changes until every image is done."""

    def __init__(self, path: Path, model: str) -> None:
        self.path, self.model = path, model
        if blocker := _file_in_the_way(path):
            raise InputError(f"--out {path}: {blocker} is not a folder")
        self.record = self._read_record()

    def own_files(self) -> set[Path]:
        """The files that earlier predictions wrote, which must not be taken for new images."""
        return {(self.path / name).resolve() for name in self.record.files}

    def mask_names(self, images: Sequence[str]) -> list[str]:
        """Name masks after their images. No two images ever get the same name."""
        paths = [Path(image) for image in images]
        common = os.path.commonpath([path.parent for path in paths])
        stems = Counter(fold(str(path.with_suffix(""))) for path in paths)
        names = dict(self.record.masks)
        taken = set(map(fold, names.values()))
        for image, path in zip(images, paths, strict=True):
            if image in names:
                continue
            stem = path.relative_to(common)
            if stems[fold(str(path.with_suffix("")))] == 1:
                stem = stem.with_suffix("")
            candidates = chain([f"{stem}.png"], (f"{stem}-{number}.png" for number in count(2)))
            names[image] = next(name for name in candidates if fold(name) not in taken)
            taken.add(fold(names[image]))
        return [names[image] for image in images]

    def check(self, images: Sequence[str], names: Iterable[str]) -> None:
        """Raise an InputError unless these files can be written for these images without a loss."""
        inputs = {Path(image).resolve() for image in images}
        for name in (TABLE, *names):
            path = self.path / name
            if blocker := _file_in_the_way(path.parent):
                raise InputError(f"{blocker}: is in the way of {path}; {ADVICE}")
            if not os.path.lexists(path):
                continue
            if path.resolve() in inputs:
                cause = "it is one of the images"
            elif name not in self.record.files or path.is_symlink() or not path.is_file():
                cause = "`predict` has no record of writing it"
            elif file_digest(path) not in self.record.files[name]:
                cause = "it has been edited since `predict` wrote it"
            else:
                continue
            raise InputError(f"{path}: would be overwritten, and {cause}; move it, or {ADVICE}")
        if self.record.model != self.model and self._earlier_rows().keys() - set(images):
            raise InputError(
                f"--out {self.path}: holds another model's predictions for other images, and one "
                f"table would mix the two; {ADVICE}"
            )

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield a hidden folder for the new files, from which `commit` moves them into place."""
        try:
            self.path.resolve().mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(prefix=".", dir=self.path)
        except OSError as error:
            raise InputError(f"--out {self.path}: {error.strerror}") from None
        with scratch as staged:
            yield Path(staged)

    def commit(
        self, staged: Path, header: Sequence[str], rows: Mapping[str, Row], masks: Mapping[str, str]
    ) -> None:
        """Add the rows to the table. The record goes first, so that a stop halfway does no harm."""
        earlier, table = self.record, self._earlier_rows() | dict(rows)
        write_csv(staged / TABLE, header, table.values())
        names = [str(path.relative_to(staged)) for path in staged.rglob("*") if path.is_file()]
        self.check(list(rows), names)
        if self._read_record() != earlier:
            raise InputError(f"--out {self.path}: another `predict` has written there; try again")
        files = earlier.files | {
            name: sorted({*earlier.files.get(name, ()), file_digest(staged / name)})
            for name in names
        }
        record = Record(self.model, files, earlier.masks | dict(masks), table)
        write_json(self.path / RECORD, asdict(record), private=False)
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staged / name, self.path / name)

    def _earlier_rows(self) -> dict[str, Row]:
        """A row goes when the user deletes the table, or the row's mask."""
        masks = self.record.masks
        return {
            image: row
            for image, row in self.record.rows.items()
            if (self.path / TABLE).exists() and (self.path / masks.get(image, TABLE)).exists()
        }

    def _read_record(self) -> Record:
        if not (path := self.path / RECORD).exists():
            return Record()
        try:
            return _RECORD.validate_python(json.loads(path.read_bytes()))
        except (OSError, ValueError):
            raise InputError(f"{path}: damaged; {ADVICE}") from None


def _file_in_the_way(folder: Path) -> Path | None:
    """The file, if any, that stands where a folder or one of its parents should be."""
    return next((path for path in (folder, *folder.parents) if path.is_file()), None)
