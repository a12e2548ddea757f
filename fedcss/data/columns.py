"""Which column is which: what `data.columns` says, and the columns that it must not pass over."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Literal, get_args

from fedcss.core.errors import InputError
from fedcss.core.labels import fold
from fedcss.data.cells import names_nobody, part_named
from fedcss.data.tables import Table
from fedcss.scenario.options import unknown

Role = Literal["image", "label", "mask", "site", "group", "split"]
Columns = Mapping[Role, str | None]
"""A role that is left out goes to the column of its own name. One with None has no column."""

FEWEST_GROUPS = 5
"""A column with fewer values is more likely to name the arms of a trial than its patients."""

PERSON = r"pat(ient(en|e)?)?|pt|pa[cz]i?ente?|subj(ect)?|participant|person|individual|donor|mrn"
RECORDING = (
    r"lesion|case|fall|video|vid|clip|seq(uence)?|study|exam(ination)?|series|procedure|visit"
    r"|encounter|accession|slide|wsi|specimen|scan|volume"
)
SITE = r"site|hospital|cent(er|re)|clinic|institut(e|ion)|client"
_ID = r"id|identifier|uu?id|no|nr|num(ber|mer)?|code|name|key|idx|index|hash|ref|pseudonym"
_FILE = rf"(file|{_ID}|path|url|fname|png|jpg|tif)*"
_LABEL = (
    r"label|class|category|target|diagnos[ie]s?|diagnostic|dx|finding|pathology|disease|grade"
    r"|choice|benignmalignant|groundtruth"
)
_NAMES: dict[Role, str] = {
    "image": rf"(png|jpg|tif)?(image|img|photo|picture|frame|file|path|isic|id|name|fname){_FILE}",
    "label": rf"({_LABEL})+(es|s|{_ID})?|lesion(type|class)",
    "mask": rf"(png|jpg|tif)?(mask|seg|segmentation|annotation|gt)s?{_FILE}|label(file|path)",
    "site": rf"({SITE})({_ID})?",
    "group": rf"({PERSON}|{RECORDING}|group)s?(instance)?({_ID})*|[ps]id|患者(id)?",
    "split": r".*split.*|(cv|k)?fold(\d*|id)|partition|(is|in)(train|test|val|valid|holdout)",
}
"""Column names that suggest a role, in lower case and without separators."""


def sounds_like(role: Role, name: str) -> bool:
    return bool(re.fullmatch(_NAMES[role], re.sub(r"[\W_]", "", fold(name))))


def candidates(table: Table, role: Role) -> list[str]:
    """The columns that look as if they had a role, by their names or their values."""
    tests = {"group": _holds_groups, "split": _holds_parts}
    return [
        column
        for column in table.columns
        if (tests[role](table, column) if role in tests else sounds_like(role, column))
        and table.values(column)
    ]


def names_people(table: Table, column: str) -> bool:
    return _has_word(table, column, rf"({PERSON})s?({_ID})?|pid")


def with_roles(table: Table, columns: Columns) -> Table:
    """A copy in which each role has a column of its own name, or none if it is said to have none.

    The other columns stay, for `select`.
    """
    sources = {role: fold(name) for role, name in columns.items() if name and role != "image"}
    for role, source in sources.items():
        if source not in table.columns:
            cause = unknown("column", columns[role], table.columns.values())
            raise InputError(f"{table.path}: data.columns.{role}: {cause}")
    kept = {name: name for name in table.columns if name not in columns or name == "image"}
    renamed = kept | {str(role): source for role, source in sources.items()}
    return Table(
        table.path,
        {name: table.columns[source] for name, source in renamed.items()},
        {
            line: {name: row[source] for name, source in renamed.items()}
            for line, row in table.rows.items()
        },
    )


def refuse_overlooked(table: Table, columns: Columns, used: Collection[str] = ()) -> None:
    """Refuse a table with groups or a split in a column that would be ignored.

    `used` are the columns that serve another purpose, such as one-hot labels.
    """
    taken = {*used, *get_args(Role), *(fold(name) for name in columns.values() if name)}
    if problems := list(_overlooked(table, columns, taken)):
        raise InputError(*problems)


def _overlooked(table: Table, columns: Columns, taken: Collection[str]) -> Iterator[str]:
    if "group" not in columns:
        found = [c for c in candidates(table, "group") if c not in taken]
        if found := [column for column in found if not _within_groups(table, column)]:
            best = next((column for column in found if names_people(table, column)), found[0])
            state = "the column 'group' differs" if "group" in table.columns else "has no groups"
            yield (
                f"{table.path}: {state}, but {table.listing(found)} looks like a patient, lesion "
                "or video, which could then be in both training and test; set data.columns.group "
                f"to {table.columns[best]}, to another column, or to null if there is none"
            )
    if "split" not in columns and "split" not in table.columns:
        for column in [c for c in candidates(table, "split") if c not in taken][:1]:
            yield (
                f"{table.path}: {table.listing([column])} looks like a split, and would be "
                "ignored; set data.columns.split to a column of train, validation and test, or "
                "to null to let fedcss make the split"
            )


def _within_groups(table: Table, column: str) -> bool:
    """Whether the column `group` keeps each of this column's values together already."""
    if "group" not in table.columns:
        return False
    rows = [row for row in table.rows.values() if not names_nobody(row[column])]
    pairs = {(fold(row[column]), fold(row["group"])) for row in rows}
    values = len(dict(pairs))
    return len(pairs) == values and len(table.values("group")) >= min(values, FEWEST_GROUPS)


def _holds_groups(table: Table, column: str) -> bool:
    """Not `patient_age`, but `anon_patient_no`, and any other id that several images share."""
    values = table.values(column)
    if sounds_like("group", column):
        return names_people(table, column) or not values <= {"0", "1", "yes", "no"}
    if _has_word(table, column, f"{PERSON}|{RECORDING}"):
        coded = all(re.fullmatch(r"[a-z]+[-_ ]?\d+", value) for value in values)
        return _has_word(table, column, _ID) or (coded and len(values) >= FEWEST_GROUPS)
    other = f"{_LABEL}|{SITE}|annotator|reader|rater|user|device|scanner|camera|fold|mask|image"
    if not _has_word(table, column, "id|uu?id") or _has_word(table, column, other):
        return False
    return FEWEST_GROUPS <= len(values) <= len(table.rows) / 1.5


def _holds_parts(table: Table, column: str) -> bool:
    values = table.values(column)
    if len(values) < 2:
        return False
    marks_a_part = (part_named(column) or column == "holdout") and len(values) == 2
    names_parts = 2 * len(list(filter(part_named, values))) >= len(values)
    return bool(sounds_like("split", column) or marks_a_part or names_parts)


def _has_word(table: Table, column: str, pattern: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", table.columns[column])
    return any(re.fullmatch(pattern, word) for word in re.split(r"[\W_]+", fold(spaced)))
