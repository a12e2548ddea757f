"""How much each image counts in a site's sums."""

import json
from collections import Counter

import torch
from torch import Tensor

from fedcss.core.errors import DamagedFileError
from fedcss.data.view import View
from fedcss.method.protocol import ClientContext
from fedcss.store.files import write_json

FILE = "counted-{}.json"


def counted(context: ClientContext) -> set[str]:
    """What earlier steps have noted."""
    names = set()
    for path in context.kept(FILE):
        try:
            names |= set(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise DamagedFileError(
                f"{path} is damaged, so the site cannot tell which images it has already summed; "
                "restore the file, or start the run again"
            ) from None
    return names


def note_counted(context: ClientContext, names: list[str]) -> None:
    write_json(context.storage / FILE.format(context.step.index), names)


def unit_names(context: ClientContext, view: View) -> list[str]:
    """For each example its image, or its group if that is the unit of privacy."""
    grouped = context.mechanism and context.mechanism.dp.unit == "group"
    return [one.item.group if grouped else one.item.id for one in view.examples]


def unit_weights(context: ClientContext, view: View) -> Tensor:
    """Each unit's images add up to 1."""
    sizes = Counter(names := unit_names(context, view))
    return torch.tensor([1 / sizes[name] for name in names], dtype=torch.float64)
