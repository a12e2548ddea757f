"""Tables for a paper. They need the package booktabs."""

from fedcss.report.blocks import Table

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
    return "\n".join((*lines, r"\bottomrule", r"\end{tabular}", ""))
