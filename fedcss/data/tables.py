"""Label tables, as spreadsheets save them."""

import csv
import io
from collections.abc import Collection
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
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        try:
            for _, cells in rows:
                header = [cell.lower() for cell in cells]
                if set(required) <= set(header):
                    body = ((n, row) for n, row in rows if any(row) and row != cells)
                    return {n: _record(path, n, header, row, required) for n, row in body}
        except csv.Error as error:
            raise InputError(f"{path}: line {reader.line_num}: {error}") from None
    raise InputError(f"{path}: found no header with the columns {', '.join(required)}")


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
