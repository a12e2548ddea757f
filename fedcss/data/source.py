"""What a data format provides: a catalogue of items, and their pixels on request."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from PIL import Image, ImageOps

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.core.seeds import digest, file_digest
from fedcss.scenario.settings import Data


@dataclass(frozen=True)
class Item:
    """One image."""

    id: str
    group: str
    """The patient, lesion or video. A group is never divided between training and testing."""
    classes: tuple[str, ...]
    """Its class, or for segmentation every class that has a mask, in painting order."""
    files: tuple[str, ...] = ()
    """The image file, then one mask file for each class."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """What a site's `select` can look at."""


class Source(Data):
    """A data format together with its scenario keys."""

    tasks: ClassVar[tuple[Task, ...]]

    @abstractmethod
    def class_names(self, task: Task) -> tuple[str, ...]:
        """Every class that the data can hold."""

    @abstractmethod
    def catalogue(self, task: Task) -> list[Item]:
        """Every item, in an order that does not depend on the file system. Reads no pixels."""

    def image(self, item: Item) -> Image.Image:
        return open_image(item.files[0], "RGB")

    def masks(self, item: Item) -> list[Image.Image]:
        """One grey image for each of the item's classes, bright where the class is."""
        masks = [open_image(path, "L") for path in item.files[1:]]
        size = self.image(item).size
        for path, mask in zip(item.files[1:], masks, strict=True):
            if mask.size != size:
                raise InputError(f"{path}: the mask measures {mask.size}, but its image {size}")
        return masks

    def content_digest(self, item: Item) -> str:
        """Changes whenever the item's pixels do."""
        try:
            return digest([file_digest(path) for path in item.files])
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None


def open_image(path: str, mode: str) -> Image.Image:
    try:
        with Image.open(path) as image:
            if mode == "RGB" and image.mode[0] in "IF":
                raise ValueError("more than 8 bits a pixel would be clipped; convert it first")
            return ImageOps.exif_transpose(image).convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable image ({error})") from None


def image_files(folder: Path, pattern: str = "*") -> dict[str, Path]:
    """The images in a folder, by stem. Other files and hidden ones are passed over."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}")
    suffixes = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff"}
    found: dict[str, Path] = {}
    for path in sorted(folder.glob(pattern), key=str):
        if path.suffix.lower() in suffixes and not path.name.startswith("."):
            twin = found.setdefault(path.stem, path)
            if twin != path and file_digest(twin) != file_digest(path):
                raise InputError(f"{twin} and {path} share a name but differ; remove one")
    return found
