"""Writing a file whole or not at all."""

import csv
import io
import json
import os
import re
import shutil
import traceback
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from fedcss.core.errors import RunError

PARTIAL = ".partial"
FORMULA_START = tuple("=+-@\t\r'")


@contextmanager
def atomic(path: Path, *, private: bool = True) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` only if the block ends well."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        if private:
            private_folder(path.parent)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if private:
            partial.chmod(0o600)
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)


def private_folder(path: Path) -> Path:
    """Make a folder, and any missing above it, that only their owner can enter."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def cache_folder(topic: str) -> Path:
    user_caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("FEDCSS_CACHE") or user_caches / "fedcss")
    try:
        return private_folder(root / topic)
    except OSError as error:
        raise RunError(
            f"cannot keep a cache in {root}: {error.strerror}; set FEDCSS_CACHE"
        ) from None


def write_text(path: Path, text: str, *, private: bool = True) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"), private=private)


def write_bytes(path: Path, content: bytes, *, private: bool = True) -> None:
    with atomic(path, private=private) as partial:
        partial.write_bytes(content)


def copy_private(source: Path, copy: Path) -> None:
    """Make a copy that only its owner can read, and that shares nothing with its source."""
    with atomic(copy) as partial:
        shutil.copyfile(source, partial)


def write_json(path: Path, value: object, *, private: bool = True) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n", private=private)


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, private: bool = False
) -> None:
    """Write a table. Text that a spreadsheet would run gets an apostrophe in front."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in chain([header], rows):
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_START) else cell
            for cell in row
        )
    write_text(path, text.getvalue(), private=private)


def read_csv(path: Path) -> list[dict[str, str]]:
    """Read back what `write_csv` wrote."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file)
        return [{key: cell.removeprefix("'") for key, cell in row.items()} for row in rows]


def file_name(text: str) -> str:
    """Text as one harmless part of a path."""
    return re.sub(r"^[.-]|[^\w.,=+-]", "_", text)


def explain(error: Exception, log: Path) -> str:
    """One line about an unexpected error. Its traceback, which may name patients, goes to `log`."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    summary = f"{type(error).__name__}: {error}"
    with suppress(RunError):
        write_text(log, "".join(traceback.format_exception(error)))
        summary += f" (traceback in {log})"
    return summary
