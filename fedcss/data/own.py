"""What the two formats for a user's own data share: the classes and how pixels are read."""

from typing import Annotated, Any, Literal, Self

from PIL import Image
from pydantic import BeforeValidator, model_validator

from fedcss.core.labels import BACKGROUND, Task, fold
from fedcss.core.seeds import digest
from fedcss.data.decoding import decode
from fedcss.data.images import open_image
from fedcss.data.mask_values import MaskValues
from fedcss.data.masks import VOID, Code, Mask, MaskOptions, coded_masks
from fedcss.data.source import Item, Source
from fedcss.scenario.options import Name, as_list, invalid

Oddity = Literal["blank_images", "no_lesions", "border_lesions", "thin_classes"]


def _as_mapping(value: Any) -> Any:
    return dict.fromkeys(value) if isinstance(value, list | tuple) else value


def is_coded(item: Item) -> bool:
    """Whether one mask file holds all of an item's classes."""
    return len(item.files) > 1 and not item.masked


class OwnData(Source):
    """The base of `manifest` and `folders`, with the keys for classes and for reading pixels."""

    tasks = ("segmentation", "classification")

    classes: Annotated[dict[Name, Code | None], BeforeValidator(_as_mapping)] = {}  # noqa: RUF012
    """The classes in order, each with its value or colour if one mask file holds them all."""
    ignore: Code | None = None
    """The value or colour that marks, in a mask, the pixels to neither train on nor score."""
    pixel_range: tuple[float, float] | None = None
    """The values of black and white in images of over 8 bits, such as `[0, 4095]` for 12 bits."""
    mask_values: MaskValues | None = None
    """Whether a mask means the numbers that it stores or the picture that a viewer shows."""
    masks_drawn_on: Literal["upright", "stored"] | None = None
    """Whether masks fit an image after its orientation tag has turned it, or before."""
    allow: Annotated[tuple[Oddity, ...], BeforeValidator(as_list)] = ()
    """Findings that `check` is to accept, though they usually show that files were misread."""

    @model_validator(mode="after")
    def _one_code_each(self) -> Self:
        codes = list(self.codes.values())
        if len(set(codes)) < len(codes):
            raise invalid([(("classes",), "two classes have the same value or colour")])
        if len(set(map(type, codes))) > 1:
            raise invalid([(("classes",), "give numbers or colours, not both")])
        return self

    @model_validator(mode="after")
    def _black_below_white(self) -> Self:
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise invalid([(("pixel_range",), "give the lower value first, as in [0, 4095]")])
        return self

    @property
    def codes(self) -> dict[str, int | str]:
        """Each class that has a mask value or colour, with that value or colour."""
        named = {BACKGROUND if fold(n) == BACKGROUND else n: c for n, c in self.classes.items()}
        return {name: c for name, c in (named | {VOID: self.ignore}).items() if c is not None}

    def class_names(self, task: Task) -> tuple[str, ...]:
        return tuple(name for name in self.classes if fold(name) != BACKGROUND)

    def open(self, path: str) -> Image.Image:
        return open_image(path, self.pixel_range)

    def mask_options(self, item: Item) -> MaskOptions:
        if self.masks_drawn_on == "stored":
            return MaskOptions(self.mask_values, decode(item.files[0]).orientation)
        return MaskOptions(self.mask_values)

    def read_masks(self, item: Item) -> dict[str, Mask]:
        if is_coded(item):
            return coded_masks(item.files[1], self.codes, self.mask_options(item))
        return super().read_masks(item)

    def content_digest(self, item: Item) -> str:
        """A key that is not set leaves the digest alone, as stored runs are verified by it."""
        content = super().content_digest(item)
        if is_coded(item):
            content = digest(content, self.codes)
        keys = self.pixel_range, self.mask_values, self.masks_drawn_on
        return digest(content, keys) if any(keys) else content
