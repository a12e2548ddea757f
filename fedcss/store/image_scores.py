"""The scores of single images, which stay in their site's private folder."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL
from fedcss.metrics.paired import Difference, Row, compare
from fedcss.metrics.tallies import NAMES
from fedcss.store.files import read_csv
from fedcss.store.run_folder import RunFolder


def image_table(site_folder: Path, step: int, part: str) -> Path:
    """Name the table of a site's `test` or `validation` images after a step."""
    return site_folder / "scores" / f"{step}-{part}.csv"


def final_rows(folder: RunFolder, part: str) -> dict[str, list[dict[str, str]]]:
    """Read each scored site's table after the last step. If one is missing, the result is empty."""
    summary = folder.read_summary() or {}
    scored = summary.get("scored", ())
    clients = dict.fromkeys([*summary.get("sites", ()), *scored])
    folders = {site: folder.site(at, site) for at, site in enumerate(clients) if site in scored}
    last = folder.summed_steps() - 1
    tables = {site: image_table(path, last, part) for site, path in folders.items()}
    if not all(map(Path.is_file, tables.values())):
        return {}
    return {site: _read(path) for site, path in tables.items()}


def paired_difference(
    these: Sequence[RunFolder], those: Sequence[RunFolder], metric: str, site: str = ALL
) -> Difference | None:
    """Compare two methods' last test scores of the class `all`, patient by patient.

    Each side is one run, or several. Those that tested the same images at the site are averaged,
    and the others are pooled, as folds are. The result is None if a run lacks its private tables,
    if the sides tested different images, or if `compare` gives none.
    """
    first, second = (_by_images(side, site) for side in (these, those))
    if first.keys() != second.keys() or frozenset() in first:
        return None
    repeats = (zip_longest(*side.values(), fillvalue=()) for side in (first, second))
    mine, theirs = ([list(chain(*folds)) for folds in side] for side in repeats)
    return compare(mine, theirs, metric)


def _read(path: Path) -> list[dict[str, str]]:
    try:
        rows = read_csv(path)
        for row in rows:
            _ = row["image"], row["group"], row["class"]
            _ = [float(cell) for column, cell in row.items() if cell and column not in NAMES]
    except (AttributeError, KeyError, ValueError, csv.Error):
        raise InputError(f"{path}: damaged") from None
    return rows


def _by_images(
    folders: Sequence[RunFolder], site: str
) -> dict[frozenset[tuple[str, str]], list[Sequence[Row]]]:
    """Sort the rows of some runs by the images that they tested."""
    found: dict[frozenset[tuple[str, str]], list[Sequence[Row]]] = defaultdict(list)
    for folder in folders:
        tables = final_rows(folder, "test")
        external = (folder.read_summary() or {}).get("external", ())
        sites = [name for name in tables if name == site or (site == ALL and name not in external)]
        rows = [row for name in sites for row in tables[name]]
        found[frozenset((row["image"], row["group"]) for row in rows)].append(rows)
    return found
