"""Label tables, as spreadsheets, R and pandas save them."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import fold
from fedcss.data.cells import Cell, is_missing, lacks, names_nobody, one_spelling

Row = dict[str, str]
Lines = list[tuple[int, list[str]]]
"""The header and the rows below it, each with its line number."""
HeaderTest = Callable[[set[str]], bool]

MOST_TITLE_LINES = 100
WORKBOOKS = (".xlsx", ".xlsm")


@dataclass(frozen=True)
class Table:
    """A table of labels that has been read from a file, with every cell as text."""

    path: Path
    columns: dict[str, str]
    """Each column's folded name, with its spelling in the file."""
    rows: dict[int, Row]
    """By line number."""

    def where(self, line: int) -> str:
        return f"{self.path}: line {line}"

    def values(self, column: str) -> set[str]:
        """The different values of a column, folded, and without the missing ones."""
        texts = {row[column] for row in self.rows.values()}
        return {fold(text) for text in texts if not is_missing(text)}

    def names(self, column: str) -> dict[int, str]:
        """By line, the patient, lesion or site that a column names, where it names one."""
        texts = {n: row[column] for n, row in self.rows.items() if not names_nobody(row[column])}
        spelt = one_spelling(column, [Cell(self.where(line), text) for line, text in texts.items()])
        return {line: spelt[text] for line, text in texts.items()}

    def flags(self) -> list[str]:
        """The columns that hold nothing but zeros and ones."""
        return [column for column in self.columns if set() < self.values(column) <= {"0", "1"}]

    def hot(self, line: int, columns: Collection[str]) -> str:
        """The one among some one-hot columns that a row marks."""
        row = self.rows[line]
        marked = [c for c in columns if fold(row[c]) != "0" and not is_missing(row[c])]
        if len(marked) != 1 or fold(row[marked[0]]) != "1":
            found = ", ".join(f"{self.columns[column]} = {row[column]}" for column in marked)
            raise InputError(f"{self.where(line)}: expected one 1, but found {found or 'none'}")
        return marked[0]

    def listing(self, columns: Collection[str] | None = None) -> str:
        """Some columns, or all of them, as a message names them."""
        return ", ".join(f"'{self.columns[column]}'" for column in columns or self.columns)


def read_table(path: Path, required: Collection[str], advice: str = "") -> Table:
    """The table whose header has the required columns. `advice` ends the message if none has."""
    table = find_table(path, lambda names: names >= set(required))
    if table is None:
        raise InputError(f"{path}: found no header with the columns {', '.join(required)}{advice}")
    return table


def require_values(table: Table, columns: Collection[str]) -> None:
    """Refuse every row that leaves out one of these columns."""
    if problems := [
        f"{table.where(line)} {lacks(column, row[column])}"
        for line, row in table.rows.items()
        for column in columns
        if names_nobody(row[column])
    ]:
        raise InputError(*problems)


def find_table(path: Path, is_header: HeaderTest) -> Table | None:
    """`is_header` is given the folded cells of a line. Cells stay text, with any leading zeros."""
    read = _sheets if path.suffix.lower() in WORKBOOKS else _delimited
    tables = [_table(path, lines) for lines in read(path, is_header)]
    if len(tables) > 1:
        raise InputError(f"{path}: several sheets could be the table; keep one")
    return tables[0] if tables else None


def read_text(path: Path) -> str:
    """UTF-8, or the UTF-16 that Excel calls Unicode text."""
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _header_rank(cells: list[str], is_header: HeaderTest) -> int:
    """A title may hold a column's name too, so the fitting line with the most cells wins."""
    names = {fold(cell.strip().strip('"')) for cell in cells} - {""}
    return len(names) if is_header(names) else 0


def _delimited(path: Path, is_header: HeaderTest) -> Iterator[Lines]:
    """The header also shows the separator. It is a space only between R's quoted names."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    headers = [
        (-rank, start, separator)
        for start, line in enumerate(lines[:MOST_TITLE_LINES])
        for separator in (" " if re.fullmatch(r'"[^"]*"( "[^"]*")+\s*', line) else ",;\t|")
        if (rank := _header_rank(line.split(separator), is_header))
    ]
    if headers:
        yield _without_row_names(list(_split(path, lines, *min(headers)[1:])))


def _split(
    path: Path, lines: list[str], skipped: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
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


def _without_row_names(lines: Lines) -> Lines:
    """R's `write.table` numbers the rows in a first column that its header leaves out."""
    header, rows = lines[0], [(line, cells) for line, cells in lines[1:] if any(cells)]
    numbered = all(len(row) == len(header[1]) + 1 and row[0].isdecimal() for _, row in rows)
    if numbered and any(row[-1] for _, row in rows):
        return [header, *((line, cells[1:]) for line, cells in rows)]
    return lines


def _sheets(path: Path, is_header: HeaderTest) -> Iterator[Lines]:
    for rows in _workbook(path):
        ranks = [_header_rank(cells, is_header) for cells in rows[:MOST_TITLE_LINES]]
        if any(ranks):
            yield list(enumerate(rows, 1))[ranks.index(max(ranks)) :]


def _workbook(path: Path) -> list[list[list[str]]]:
    """Each sheet's rows. The size that a sheet claims for itself may be out of date."""
    import openpyxl

    def text(cell: "openpyxl.cell.cell.Cell") -> str:
        zeros = cell.number_format if set(cell.number_format or "") == {"0"} else ""
        return "" if cell.value is None else str(cell.value).strip().zfill(len(zeros))

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        for sheet in book:
            sheet.reset_dimensions()
        return [[list(map(text, row)) for row in sheet.rows] for sheet in book]
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a readable workbook ({error})") from None


def _table(path: Path, lines: Lines) -> Table:
    """A header that comes again, as in tables that were pasted together, is not a row."""
    spelt = lines[0][1]
    header = [fold(cell) for cell in spelt]
    rows = {
        line: _row(path, line, header, cells)
        for line, cells in lines
        if any(cells) and cells != spelt
    }
    return Table(path, {name: cell for name, cell in zip(header, spelt, strict=True) if name}, rows)


def _row(path: Path, line: int, header: list[str], cells: list[str]) -> Row:
    if any(cells[len(header) :]):
        raise InputError(f"{path}: line {line} has more cells than the header")
    row = dict.fromkeys(header, "")
    for column, cell in zip(header, cells, strict=False):
        if column and row[column] not in ("", cell):
            raise InputError(f"{path}: two columns are named '{column}' and differ in line {line}")
        row[column] = cell
    row.pop("", None)
    return row
