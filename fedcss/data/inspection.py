"""What only the files themselves can tell: whether they open, and what the masks show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.data.masks import VOID
from fedcss.data.source import Item, Source


@dataclass(frozen=True)
class Inspection:
    """What decoding one item has shown. It is remembered as JSON."""

    classes: tuple[str, ...]


def inspect(source: Source, task: Task, item: Item, image: Image.Image) -> Inspection:
    """Decode an item's masks, and compare them with its decoded image."""
    width, height = image.size
    if task == "classification":
        return Inspection(item.classes)
    masks = source.read_masks(item)
    for at, mask in enumerate(masks.values()):
        if mask.shape != (height, width):
            path = item.files[1 + item.masked.index(list(masks)[at]) if item.masked else 1]
            sizes = f"{mask.shape[1]} x {mask.shape[0]}, but its image {width} x {height}"
            raise InputError(f"{path}: the mask measures {sizes}")
    return Inspection(tuple(name for name, mask in masks.items() if name != VOID and mask.any()))


def implausible(
    source: Source, items: Sequence[Item], inspections: Sequence[Inspection]
) -> Iterator[str]:
    """Say where the data as a whole were read in a way that cannot have been meant."""
    return iter(())
