"""Tables for a paper. They need the package booktabs."""

import textwrap

from fedcss.report.blocks import Table

NOTE_WIDTH = 70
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
        "–": "--",
        "\n": " ",
        "\r": " ",
    }
)


def to_latex(table: Table) -> str:
    header, *rows = (
        " & ".join(table.spell(cell).translate(ESCAPES) for cell in row) + r" \\"
        for row in (table.header, *table.rows)
    )
    alignment = "l" * table.text + "r" * (len(table.header) - table.text)
    lines = rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows
    notes = (
        rf"\multicolumn{{{len(table.header)}}}{{l}}{{\footnotesize {line.translate(ESCAPES)}}} \\"
        for note in table.notes
        for line in textwrap.wrap(note, NOTE_WIDTH)
    )
    return "\n".join((*lines, r"\bottomrule", *notes, r"\end{tabular}", ""))
