"""Label tables, as spreadsheets save them."""

import csv
import io
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import fold

Row = dict[str, str]
Lines = Iterator[tuple[int, list[str]]]

MOST_TITLE_LINES = 100
YES, NO = ("1", "1.0", "1,0", "1.00", "true"), ("", "0", "0.0", "0,0", "0.00", "false")


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, str]
    """Each column's name in lower case, with its spelling in the file."""
    rows: dict[int, Row]
    """By line number."""

    def flags(self) -> list[str]:
        """The columns that hold nothing but zeros and ones."""
        return [
            column
            for column in self.columns
            if all(fold(row[column]) in (*YES, *NO) for row in self.rows.values())
            and any(row[column] for row in self.rows.values())
        ]

    def hot(self, line: int, columns: Collection[str]) -> str:
        """The one among some one-hot columns that a row marks."""
        marked = [column for column in columns if fold(self.rows[line][column]) not in NO]
        if len(marked) != 1 or fold(self.rows[line][marked[0]]) not in YES:
            found = ", ".join(f"{self.columns[c]} = {self.rows[line][c]}" for c in marked)
            raise InputError(
                f"{self.path}: line {line}: expected one 1, but found {found or 'none'}"
            )
        return marked[0]


def read_table(path: Path, required: Collection[str]) -> Table:
    """The header is the first row that holds the required columns; it also shows the separator.

    Cells stay text, so ids keep their leading zeros.
    """
    readings = (
        _sheets(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _texts(path, required)
    )
    tables = [table for lines in readings if (table := _table(path, lines, required))]
    if len(tables) > 1:
        raise InputError(f"{path}: several sheets have the columns {', '.join(required)}; keep one")
    if not tables:
        raise InputError(f"{path}: found no header with the columns {', '.join(required)}")
    return tables[0]


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        text = "\0"
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx")
    return text


def _texts(path: Path, required: Collection[str]) -> Iterator[Lines]:
    """A title may hold a required name too, so the line with the most cells is the header."""
    lines = io.StringIO(read_text(path)).readlines()
    headers = [
        (-sum(map(bool, cells)), start, separator)
        for start, line in enumerate(lines[:MOST_TITLE_LINES])
        for separator in ",;\t|"
        if set(required)
        <= set(cells := [fold(c.strip().strip('"')) for c in line.split(separator)])
    ]
    if headers:
        yield _split(path, lines, *min(headers)[1:])


def _split(path: Path, lines: list[str], skipped: int, separator: str) -> Lines:
    """Strictly, since a quote that is never closed would swallow the rows after it."""
    trimmed = (line.rstrip(" \n") + "\n" for line in lines[skipped:])
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}: line {line}: {error}; check its quotes") from None


def _sheets(path: Path) -> list[Lines]:
    import openpyxl

    def text(cell: "openpyxl.cell.cell.Cell") -> str:
        zeros = cell.number_format if set(cell.number_format or "") == {"0"} else ""
        return "" if cell.value is None else str(cell.value).strip().zfill(len(zeros))

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        return [enumerate([list(map(text, row)) for row in sheet.rows], 1) for sheet in book]
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a readable workbook ({error})") from None


def _table(path: Path, lines: Lines, required: Collection[str]) -> Table | None:
    spelt = next((cells for _, cells in lines if set(required) <= set(map(fold, cells))), None)
    if spelt is None:
        return None
    header = [fold(cell) for cell in spelt]
    rows = {
        line: _row(path, line, header, cells, required)
        for line, cells in lines
        if any(cells) and cells != spelt
    }
    return Table(path, {fold(cell): cell for cell in spelt if cell}, rows)


def _row(
    path: Path, line: int, header: list[str], cells: list[str], required: Collection[str]
) -> Row:
    if any(cells[len(header) :]):
        raise InputError(f"{path}: line {line} has more cells than the header")
    row = dict.fromkeys(header, "")
    for column, cell in zip(header, cells, strict=False):
        if column and row[column] not in ("", cell):
            raise InputError(f"{path}: two columns are named '{column}' and differ in line {line}")
        row[column] = cell
    for column in required:
        if not row[column]:
            raise InputError(f"{path}: line {line} has no {column}")
    row.pop("", None)
    return row
