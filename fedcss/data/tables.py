"""Label tables, as spreadsheets save them."""

import csv
import io
from collections.abc import Collection, Iterator
from pathlib import Path

from fedcss.core.errors import InputError


def read_table(path: Path, required: Collection[str]) -> dict[int, dict[str, str]]:
    """The rows below the header, by line number, with column names in lower case.

    The header is the first row that holds the required columns; it also shows the separator.
    Cells stay text, so ids keep their leading zeros.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines):
        for separator in ",;\t|":
            header = [cell.strip().strip('"').lower() for cell in line.split(separator)]
            if set(required) <= set(header):
                rows = _rows(path, lines, start + 1, separator)
                return {at: _record(path, at, header, cells, required) for at, cells in rows}
    raise InputError(f"{path}: found no header with the columns {', '.join(required)}")


def _rows(
    path: Path, lines: list[str], skipped: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Strictly, since a quote that is never closed would swallow the rows after it."""
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and lines[line - 1] != lines[skipped - 1]:
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}: line {line}: {error}; check its quotes") from None


def _record(
    path: Path, line: int, header: list[str], cells: list[str], required: Collection[str]
) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise InputError(f"{path}: line {line} has more cells than the header")
    record = dict.fromkeys(header, "")
    for column, cell in zip(header, cells, strict=False):
        if column and record[column] not in ("", cell):
            raise InputError(f"{path}: two columns are named '{column}' and differ in line {line}")
        record[column] = cell
    for column in required:
        if not record[column]:
            raise InputError(f"{path}: line {line} has no {column}")
    record.pop("", None)
    return record
