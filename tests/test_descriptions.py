"""Every key of the reference and every hook of a plug-in says what it is. Ruff sees to classes."""

import inspect
import re

import pytest
import reference

from fedcss.experiment.planning.lookup import FAMILIES
from fedcss.method.classification import batch as images
from fedcss.method.protocol import Client, Predictor, Server
from fedcss.method.segmentation import batch as pixels

LEANS_ON_A_NEIGHBOUR = re.compile(
    r"^(Of|For each|The same|Its|It|Those|These|This and|Relative|By default)\b|(?i:likewise|ditto)"
)


def test_every_line_of_the_reference_stands_alone():
    rows = [line.strip("| ").split(" | ") for line in reference.page().splitlines()]
    rows = [row for row in rows if len(row) > 1 and row[0][0] == "`" and row[-1] != "What it is"]
    assert len(rows) > 200
    wanting = [
        (row[0], row[-1])
        for row in rows
        if len(row[-1].split()) < 4 or row[-1][-1] != "." or LEANS_ON_A_NEIGHBOUR.search(row[-1])
    ]
    assert not wanting


def bases_of_plug_ins():
    """The bases of the families, and every abstract class between those and a shipped member."""
    found = {Client, Server, Predictor, images.Batch, pixels.Batch}
    for family in FAMILIES.values():
        ancestors = {one for _, member in family.members() for one in member.__mro__}
        found |= {family.base, *filter(inspect.isabstract, ancestors)}
    return sorted(found, key=repr)


@pytest.mark.parametrize("base", bases_of_plug_ins(), ids=lambda base: base.__name__)
def test_every_hook_has_a_docstring(base):
    public = [name for name in vars(base) if not name.startswith(("_", "model_"))]
    hooks = [n for n in public if inspect.isfunction(one := vars(base)[n]) or type(one) is property]
    assert not [name for name in hooks if not inspect.getdoc(getattr(base, name))]
