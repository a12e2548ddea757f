"""Writing a page: one HTML file that opens offline, and its tables and plots for a paper."""

import base64
import re
from functools import cache
from pathlib import Path

import jinja2

from fedcss.core.errors import InputError
from fedcss.report.blocks import Page, Plot, Table
from fedcss.report.latex import to_latex
from fedcss.report.plots import render
from fedcss.store.files import write_bytes, write_csv, write_text

FILES = "report-files"
SIGNATURE = b'<meta name="generator" content="fedcss">'


def write_page(page: Page, path: Path, *, with_files: bool = True) -> Path:
    earlier = path.read_bytes() if path.is_file() else SIGNATURE
    if SIGNATURE not in earlier[:500]:
        raise InputError(f"{path}: is not fedcss's, and is left as it is; move it to get a report")
    folder, images = path.with_name(FILES), {}
    if with_files:
        _remove_files(earlier, folder)
    for block in (block for section in page.sections for block in section.blocks):
        if isinstance(block, Plot):
            files = render(block)
            images[block.name] = base64.b64encode(files["svg"]).decode()
            for suffix, content in files.items():
                write_bytes(folder / f"{block.name}.{suffix}", content, private=False)
        elif isinstance(block, Table) and with_files:
            write_csv(folder / f"{block.name}.csv", block.header, block.rows)
            write_text(folder / f"{block.name}.tex", to_latex(block), private=False)
    html = _template().render(page=page, images=images, files=FILES * with_files)
    write_text(path, html, private=False)
    return path


def _remove_files(html: bytes, folder: Path) -> None:
    """Those of an earlier page, whose numbers may be out of date. A user's own files stay."""
    for name in re.findall(rb'<figure id="([\w.-]+)">', html):
        for suffix in ("csv", "tex", "svg", "pdf"):
            (folder / f"{name.decode()}.{suffix}").unlink(missing_ok=True)


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("fedcss.report", "")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(
        "page.html"
    )
