"""Tables for a paper. They need the package booktabs."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from fedcss.report.blocks import Table
from fedcss.report.cells import Cell, Number

NARROWEST_NOTE, WIDEST_NOTE, WIDEST_HEADING = 70, 110, 14
"""The lengths of lines, in letters."""
LETTER = 0.45
"""The mean width of a letter, in em."""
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
    letters = max(
        (sum(len(table.spell(cell)) + 4 for cell in row) for row in table.rows), default=0
    )
    width = min(max(letters, NARROWEST_NOTE), WIDEST_NOTE) * LETTER
    caption = table.caption.replace("† ", "†").translate(ESCAPES)
    lines = (
        r"\begin{tabular}{@{}l@{}}",
        r"\setlength{\tabcolsep}{4pt}%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_group_rows(table.spans),
        " & ".join(map(_heading, table.header, alignment)) + r" \\",
        r"\midrule",
        *(_row(table, row) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular} \\ \addlinespace",
        rf"\parbox[t]{{{width:.0f}em}}{{\footnotesize {caption}}}",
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


def _heading(text: str, side: str) -> str:
    lines = textwrap.wrap(text, WIDEST_HEADING, break_long_words=False)
    stacked = r"\\".join(line.translate(ESCAPES) for line in lines)
    return (
        rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"
        if lines[1:]
        else stacked
    )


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
