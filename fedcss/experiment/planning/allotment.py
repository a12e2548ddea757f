"""The outcome of sharing a scenario's images out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from fedcss.data.partition import ClientData
from fedcss.data.source import Item
from fedcss.experiment.planning.survey import Survey


@dataclass(frozen=True)
class Allotment:
    """Who holds which images. `Plan` describes the fields that it takes over."""

    client_data: dict[str, ClientData]
    public: tuple[Item, ...]
    unheld: int
    remarks: list[str]
    grouped: bool
    catalogue: tuple[Item, ...]
    spare: tuple[Item, ...]
    """The images that no site which trains was given, with their groups as they were joined."""
    external: dict[str, ClientData] = field(default_factory=dict)
    """The test images of each external site."""


def count_unused(items: Iterable[Item], used: Iterable[Item], surveys: Mapping[str, Survey]) -> int:
    """Count the items that are not used. Several sites may name one data set as their own."""

    def image(item: Item) -> tuple[str, str]:
        return surveys[item.origin].key, item.id.removeprefix(f"{item.origin}/")

    return len(set(map(image, items)) - set(map(image, used)))
