"""What a data format provides: a catalogue of items, and their pixels on request."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedcss.core.errors import InputError, blamed_on
from fedcss.core.labels import Task
from fedcss.core.seeds import digest, file_digest
from fedcss.core.version import class_digest, is_plug_in, own_hooks
from fedcss.data.images import open_image
from fedcss.data.masks import AS_FOUND, Mask, MaskOptions, binary_mask
from fedcss.scenario.settings import Data, Settings

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("train", "validation", "test")
DECODING_HOOKS = {"image", "open", "field_of_view", "mask_options", "read_masks"}


@dataclass(frozen=True)
class Item:
    """One image of a data set, as its reader lists it."""

    id: str
    """A name that no other image has. fedcss may put the name of a site in front of it."""
    group: str
    """The patient, lesion or video. A group is never divided between training and testing."""
    classes: tuple[str, ...]
    """Its one class in classification. In segmentation, fedcss fills this in from the masks."""
    files: tuple[str, ...] = ()
    """The image file, then its mask files."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Text by name: what a site's `select` can look at, and what else the reader needs later."""
    masked: tuple[str, ...] = ()
    """The class of each mask file, unless one file holds them all."""
    part: Part | None = None
    """Its part, if the data come with a split. Otherwise fedcss splits them by group."""
    origin: str = ""
    """The site whose own data it belongs to, if not the scenario's."""
    listed_classes: tuple[str, ...] = ()
    """Its classes as its format lists them, if `data.rename` has changed any. fedcss sets this."""


class Source(Data):
    """A reader: the format of a data set. Its fields are its keys under `data`.

    Write `catalogue`, which lists the images. If they are ordinary image files with one
    black-and-white mask file for each class, that is all. Otherwise also override `open` for
    another kind of file, `image` for images that have no file each, or `read_masks` for other
    annotations. fedcss splits, resizes and caches what these return. They are called from several
    threads and processes, so they must not depend on each other or draw random numbers.
    """

    tasks: ClassVar[tuple[Task, ...]] = ("segmentation", "classification")
    """The tasks that the data have labels for."""

    def class_names(self, task: Task) -> tuple[str, ...]:
        """Return every class in its usual order, or nothing if only the catalogue can tell."""
        return ()

    @abstractmethod
    def catalogue(self, task: Task) -> list[Item]:
        """List every image in a fixed order, without decoding any. It may raise an InputError."""

    def image(self, item: Item) -> Image.Image:
        """Return an item's picture as 8-bit RGB. By default, its first file's field of view."""
        whole = self.open(item.files[0])
        box = self.field_of_view(whole.size)
        return whole if box == (0, 0, *whole.size) else whole.crop(box)

    def open(self, path: str) -> Image.Image:
        """Return a whole file, upright and as 8-bit RGB. `predict` also reads files with this."""
        return open_image(path)

    def field_of_view(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Return the left, top, right and bottom of the picture within a frame of this size."""
        return (0, 0, *size)

    def mask_options(self, item: Item) -> MaskOptions:
        """Return what the user has settled about an item's mask files."""
        return AS_FOUND

    def read_masks(self, item: Item) -> dict[str, Mask]:
        """Return each class's region as a boolean array, shaped (height, width) like the image.

        A later region covers an earlier one. An image without any has an empty dict.
        """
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
        """Return an array shaped (items, features). This is called only if it is `embedded`."""
        raise NotImplementedError

    def passed_over(self, items: Sequence[Item]) -> list[Path]:
        """List the files among the data that no item uses, for `check` to mention."""
        return []

    def content_digest(self, item: Item) -> str:
        """Hash an item's content. Caches and the identity of a run rest on this.

        By default it covers the item's files or, if a user's code decodes them, the decoded image
        and masks. Override it with something quicker only if that changes whenever they do.
        """
        if not own_hooks(type(self)) & DECODING_HOOKS:
            return digest([readable_digest(path) for path in item.files])
        key = item.id, item.files, item.masked, tuple(item.columns.items())
        if key not in self._decoded:
            self._decoded[key] = _decoded_digest(self, item)
        return self._decoded[key]

    @cached_property
    def _decoded(self) -> dict[object, str]:
        return {}


def _decoded_digest(source: Source, item: Item) -> str:
    """Hash what a user's reader makes of an item, and refuse what fedcss would misread."""
    with blamed_on(reader := f"{item.id}: {type(source).__name__}"):
        image = source.image(item)
        masks = source.read_masks(item) if "segmentation" in source.tasks else {}
    if not isinstance(image, Image.Image) or image.mode != "RGB":
        raise InputError(f"{reader} must return a Pillow image in the mode RGB")
    hashed, shape = hashlib.sha256(image.tobytes()), (image.height, image.width)
    for name, mask in masks.items():
        if not (isinstance(mask, np.ndarray) and mask.dtype == bool and mask.shape == shape):
            raise InputError(f"{reader} must return for {name} a boolean array shaped {shape}")
        hashed.update(np.packbits(mask).tobytes())
    return digest(shape, list(masks), hashed.hexdigest())


def reading_key(source: Source) -> str:
    """Hash the code of a reader and, if it is a user's, the keys that it may decode images by."""
    keys = source.model_dump(exclude=set(Data.model_fields)) if is_plug_in(type(source)) else {}
    return digest(class_digest(type(source)), keys)


def source_of(settings: Settings) -> Source:
    assert isinstance(settings.data, Source)
    return settings.data


def readable_digest(path: str) -> str:
    try:
        return file_digest(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
