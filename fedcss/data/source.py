"""What a data format provides: a catalogue of items, and their pixels on request."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.core.seeds import digest, file_digest
from fedcss.data.images import open_image
from fedcss.data.masks import AS_FOUND, Mask, MaskOptions, binary_mask
from fedcss.scenario.settings import Data, Settings

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("train", "validation", "test")


@dataclass(frozen=True)
class Item:
    """One image."""

    id: str
    group: str
    """The patient, lesion or video. A group is never divided between training and testing."""
    classes: tuple[str, ...]
    """Its class, or for segmentation every class that it shows, in painting order."""
    files: tuple[str, ...] = ()
    """The image file, then its mask files."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """What a `select` can look at."""
    masked: tuple[str, ...] = ()
    """The class of each mask file, unless one file holds them all."""
    part: Part | None = None
    """Set where the data come with a split."""
    origin: str = ""
    """The site whose own data it belongs to, if not the scenario's."""
    listed_classes: tuple[str, ...] = ()
    """Its classes as its format lists them, if `data.rename` has changed any. fedcss sets this."""


class Source(Data):
    """A data format together with its scenario keys."""

    tasks: ClassVar[tuple[Task, ...]]

    def class_names(self, task: Task) -> tuple[str, ...]:
        """Every class that the data can hold, or none if only the catalogue can tell."""
        return ()

    @abstractmethod
    def catalogue(self, task: Task) -> list[Item]:
        """Every item. It reads no pixels, so the classes that masks show are filled in later."""

    def image(self, item: Item) -> Image.Image:
        """The part of an item's picture that the model sees."""
        whole = self.open(item.files[0])
        box = self.field_of_view(whole.size)
        return whole if box == (0, 0, *whole.size) else whole.crop(box)

    def open(self, path: str) -> Image.Image:
        """A whole file, upright and as 8-bit RGB, read as these data are."""
        return open_image(path)

    def field_of_view(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the picture within a frame of this size."""
        return (0, 0, *size)

    def mask_options(self, item: Item) -> MaskOptions:
        """What the user has settled about an item's mask files."""
        return AS_FOUND

    def read_masks(self, item: Item) -> dict[str, Mask]:
        """By class, in painting order."""
        masks: dict[str, Mask] = {}
        for name, path in zip(item.masked, item.files[1:], strict=True):
            mask = binary_mask(path, self.mask_options(item))
            if masks.setdefault(name, mask).shape != mask.shape:
                raise InputError(f"{path}: differs in size from another mask of its image")
            masks[name] |= mask
        return masks

    @property
    def embedded(self) -> bool:
        """Whether it holds features in place of images."""
        return False

    def vectors(self, items: Sequence[Item]) -> NDArray[np.float32]:
        """(items, features), if it is `embedded`."""
        raise NotImplementedError

    def passed_over(self, items: Sequence[Item]) -> list[Path]:
        """The files among a user's images that no item uses."""
        return []

    def content_digest(self, item: Item) -> str:
        """Changes whenever the item's files do, or the keys that say how to read them."""
        return digest([readable_digest(path) for path in item.files])


def source_of(settings: Settings) -> Source:
    assert isinstance(settings.data, Source)
    return settings.data


def readable_digest(path: str) -> str:
    try:
        return file_digest(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
