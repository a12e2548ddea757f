"""Writing a page: one HTML file that opens offline, and its tables and plots for a paper."""

import base64
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from fedcss.core.errors import InputError
from fedcss.report.blocks import Page, Picture, Plot, Table, Timeline
from fedcss.report.cells import plain_columns
from fedcss.report.latex import to_latex
from fedcss.report.plots import draw_plot, render
from fedcss.report.timeline import draw_timeline
from fedcss.store.files import write_bytes, write_csv, write_text

FILES = "report-files"
SIGNATURE = b'<meta name="generator" content="fedcss">'


def write_page(page: Page, path: Path, *, with_files: bool = True, private: bool = False) -> Path:
    """Write a page. `with_files` also saves each table and plot in a folder beside it."""
    earlier = path.read_bytes() if path.is_file() else SIGNATURE
    if SIGNATURE not in earlier[:500]:
        raise InputError(f"{path}: is not fedcss's, and is left as it is; move it to get a report")
    folder, images = path.with_name(FILES), {}
    if with_files:
        _remove_files(earlier, folder)
    for block in (block for section in page.sections for block in section.blocks):
        if isinstance(block, Picture):
            images[block.name] = _embedded("png", block.path.read_bytes())
        elif isinstance(block, Plot | Timeline):
            draw: Callable[..., Figure] = draw_plot if isinstance(block, Plot) else draw_timeline
            files = render(partial(draw, block))
            images[block.name] = _embedded("svg+xml", files["svg"])
            for suffix, content in files.items():
                write_bytes(folder / f"{block.name}.{suffix}", content, private=False)
        elif isinstance(block, Table) and with_files:
            _write_numbers(folder / f"{block.name}.csv", block)
            write_text(folder / f"{block.name}.tex", to_latex(block), private=False)
    html = _template().render(page=page, images=images, files=FILES * with_files)
    write_text(path, html, private=private)
    return path


def _embedded(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _write_numbers(path: Path, table: Table) -> None:
    """Write a table as CSV, with unrounded numbers and each interval in columns of its own."""
    columns = (
        column
        for at, name in enumerate(table.full_header)
        for column in plain_columns(name, [row[at] for row in table.rows])
    )
    header, *rows = zip(*columns, strict=True)
    write_csv(path, list(map(str, header)), rows)


def _remove_files(html: bytes, folder: Path) -> None:
    """Remove those of an earlier page, whose numbers may be out of date. A user's stay."""
    for name in re.findall(rb'<figure id="([\w.-]+)">', html):
        for suffix in ("csv", "tex", "svg", "pdf"):
            (folder / f"{name.decode()}.{suffix}").unlink(missing_ok=True)


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("fedcss.report", "")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(
        "page.html"
    )
