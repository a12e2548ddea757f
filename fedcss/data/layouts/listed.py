"""Tables that list the images, and which of their columns is which."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from fedcss.core.errors import InputError
from fedcss.core.labels import fold
from fedcss.data.cells import is_missing, part_named
from fedcss.data.columns import FEWEST_GROUPS, Role, candidates, names_people, sounds_like
from fedcss.data.layouts.layout import Layout, some
from fedcss.data.layouts.masked import add_codes
from fedcss.data.manifest import class_mask_columns
from fedcss.data.paths import Finder
from fedcss.data.tables import Table, find_table

SAMPLED_ROWS = 200
MOST_CLASSES = 30
SHAPES = re.compile(r"[xy]_?m(in|ax)|bbox.*|boxes|polygons?|rle|encoded.?pixels|region_shape.*")


@dataclass(frozen=True)
class Listing:
    """A table with a column that names image files."""

    table: Table
    image: str

    @property
    def mask(self) -> str | None:
        return _column(self.table, "mask")

    @property
    def masked(self) -> bool:
        return bool(self.mask or class_mask_columns(self.table))

    @property
    def labelled(self) -> bool:
        return bool(self.masked or candidates(self.table, "label") or len(self.table.flags()) > 1)

    @property
    def describes(self) -> bool:
        """Whether it brings groups, sites or a split."""
        return any(candidates(self.table, role) for role in ("group", "site", "split"))

    @property
    def unexplained(self) -> list[str]:
        """The columns of no known role whose values are few enough to be classes."""
        known = {column for role in get_args(Role) for column in candidates(self.table, role)}
        most = min(MOST_CLASSES, len(self.table.rows) / 2)
        others = (column for column in self.table.columns if column not in known)
        return [column for column in others if 1 < len(self.table.values(column)) <= most]


def read_listing(path: Path, finder: Finder) -> Listing | None:
    """None if no column names the images. Of several, the one that finds most files is taken."""
    table = find_table(path, lambda names: any(sounds_like("image", name) for name in names))
    if table is None:
        return None
    if "image" in table.columns:
        return Listing(table, "image")
    rows = list(table.rows.values())[:: max(1, len(table.rows) // SAMPLED_ROWS)]
    hits = {
        column: sum(bool(finder.fits(row[column])) for row in rows if row[column])
        for column in candidates(table, "image")
    }
    best = max(hits, key=lambda column: (hits[column], len(column)), default=None)
    return Listing(table, best) if best and hits[best] else None


def from_manifest(listing: Listing, root: Path) -> Layout:
    table = listing.table
    layout = Layout(
        "segmentation" if listing.masked else "classification",
        {"format": "manifest", "manifest": table.path},
    )
    if root != table.path.parent:
        layout.data["root"] = root
    if not listing.masked:
        _refuse_shapes(table)
    add_columns(layout, listing)
    if listing.mask and not _column(table, "label"):
        add_codes(layout, _files(table, listing.mask, Finder(root), mask=True), root)
    if not candidates(table, "split"):
        images = _files(table, listing.image, Finder(root))
        folders = {n for p in images if p.is_relative_to(root) for n in p.relative_to(root).parts}
        if len({part_named(name) for name in folders} - {None}) > 1:
            layout.doubts.append(
                f"the images lie in {some([n for n in folders if part_named(n)])}, but "
                f"{table.path.name} has no column split, so fedcss makes its own; add that "
                "column to keep theirs"
            )
    return layout


def add_metadata(layout: Layout, listing: Listing) -> None:
    """Let a table without labels bring its groups, sites or split."""
    path, used = listing.table.path, layout.data.get("columns", {}).get("image", "image")
    if "manifest" in layout.data and fold(used) != listing.image:
        raise InputError(
            f"{path}: says more about the images, but names them in "
            f"{listing.table.listing([listing.image])}; call that column '{used}', as the "
            "manifest does"
        )
    layout.data["metadata"] = path
    add_columns(layout, listing)


def add_columns(layout: Layout, listing: Listing) -> None:
    """Name each column whose role is plain. `check` asks about those that remain."""
    table = listing.table
    found = {"image": listing.image, "group": _group_column(table)}
    roles: Sequence[Role] = ("label", "mask", "site", "split")
    found |= {role: _column(table, role) for role in roles}
    if (split := found["split"]) and not all(map(part_named, table.values(split))):
        del found["split"]
    if (label := found["label"]) and label in table.flags() and len(table.flags()) > 1:
        del found["label"]
    columns = {role: table.columns[name] for role, name in found.items() if name and name != role}
    if columns := columns | layout.data.get("columns", {}):
        layout.data["columns"] = columns
        layout.comments["columns"] = "which column is which, going by their names"


def _column(table: Table, role: Role) -> str | None:
    """The column of a role's own name, or else the only one that looks like it."""
    if role in table.columns:
        return role
    found = candidates(table, role)
    return found[0] if len(found) == 1 else None


def _group_column(table: Table) -> str | None:
    """A patient holds lesions and videos, and so comes before them."""
    if "group" in table.columns:
        return None
    found = candidates(table, "group")
    people = [column for column in found if names_people(table, column)]
    found = people or [
        column
        for column in found
        if sounds_like("group", column) and len(table.values(column)) >= FEWEST_GROUPS
    ]
    return found[0] if len(found) == 1 else None


def _files(table: Table, column: str, finder: Finder, *, mask: bool = False) -> list[Path]:
    files = []
    for row in table.rows.values():
        with suppress(ValueError):  # The survey that follows names what is missing.
            if not is_missing(row[column]):
                files.append(finder.find(row[column], mask=mask))
    return files


def _refuse_shapes(table: Table) -> None:
    shapes = [column for column in table.columns if SHAPES.fullmatch(column)]
    shapes += [
        column
        for column in candidates(table, "label")
        if any(value.startswith(("[", "{")) for value in table.values(column))
    ]
    if shapes:
        raise InputError(
            f"{table.path}: {table.listing(shapes)} looks like boxes, outlines or lists, which "
            "fedcss does not read. Export the labels as mask images; or, for one class an image, "
            "write `format: manifest` with data.columns.label"
        )
