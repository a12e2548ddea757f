"""Tables for a paper. They need the package booktabs."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from fedcss.report.blocks import Table
from fedcss.report.cells import Cell, Number

NOTE_WIDTH = 88
ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "ε": r"$\varepsilon$",
        "†": r"$^\dagger$",
        "↓": r"$\downarrow$",
        "–": "--",
        "\n": " ",
        "\r": " ",
    }
)


def to_latex(table: Table) -> str:
    r"""Write a table with its notes below it as one box, which `\input` can put anywhere."""
    alignment = "l" * table.text + "r" * (len(table.header) - table.text)
    notes = textwrap.wrap(table.caption, NOTE_WIDTH)
    lines = (
        r"\begin{tabular}{@{}l@{}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_group_rows(table.spans),
        _row(table, table.header),
        r"\midrule",
        *(_row(table, row) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular} \\ \addlinespace",
        *(rf"{{\footnotesize {line.translate(ESCAPES)}}} \\[-2pt]" for line in notes),
        r"\end{tabular}",
    )
    return "\n".join(lines) + "\n"


def _group_rows(spans: Sequence[tuple[str, int]]) -> Iterator[str]:
    headings, rules, last = [], [], 0
    for name, width in spans:
        headings.append(rf"\multicolumn{{{width}}}{{c}}{{{name.translate(ESCAPES)}}}")
        if name:
            rules.append(rf"\cmidrule(lr){{{last + 1}-{last + width}}}")
        last += width
    if rules:
        yield " & ".join(headings) + r" \\"
        yield " ".join(rules)


def _row(table: Table, cells: Sequence[Cell]) -> str:
    return " & ".join(_cell(table, cell) for cell in cells) + r" \\"


def _cell(table: Table, cell: Cell) -> str:
    text = table.spell(cell).translate(ESCAPES)
    if isinstance(cell, str):
        return text
    value, _, interval = re.sub(r"(?<![\d-])-(?=\d)", "$-$", text).partition(" ")
    if isinstance(cell, Number) and cell.best:
        value = rf"\textbf{{{value}}}"
    if isinstance(cell, Number) and cell.interval:
        return rf"{value} {{\scriptsize {interval}}}"
    return f"{value} {interval}".strip()
