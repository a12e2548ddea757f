"""What the two formats for a user's own data share: the classes and how masks mark them."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from fedcss.core.labels import BACKGROUND, Task, fold
from fedcss.core.seeds import digest
from fedcss.data.masks import VOID, Code, Mask, coded_masks
from fedcss.data.source import Item, Source
from fedcss.scenario.options import Name, invalid


def _as_mapping(value: Any) -> Any:
    return dict.fromkeys(value) if isinstance(value, list | tuple) else value


def _is_coded(item: Item) -> bool:
    return len(item.files) > 1 and not item.masked


class OwnData(Source):
    """The keys of both formats."""

    tasks = ("segmentation", "classification")

    classes: Annotated[dict[Name, Code | None], BeforeValidator(_as_mapping)] = {}  # noqa: RUF012
    """The classes in order, each with its value or colour if one mask file holds them all."""
    ignore: Code | None = None
    """The value or colour of pixels that are neither trained on nor scored."""

    @model_validator(mode="after")
    def _one_code_each(self) -> Self:
        codes = list(self.codes.values())
        if len(set(codes)) < len(codes):
            raise invalid([(("classes",), "two classes have the same value or colour")])
        if len(set(map(type, codes))) > 1:
            raise invalid([(("classes",), "give numbers or colours, not both")])
        return self

    @property
    def codes(self) -> dict[str, int | str]:
        """Each class that has a mask value or colour, with that value or colour."""
        named = {BACKGROUND if fold(n) == BACKGROUND else n: c for n, c in self.classes.items()}
        return {name: c for name, c in (named | {VOID: self.ignore}).items() if c is not None}

    def class_names(self, task: Task) -> tuple[str, ...]:
        return tuple(name for name in self.classes if fold(name) != BACKGROUND)

    def read_masks(self, item: Item) -> dict[str, Mask]:
        return (
            coded_masks(item.files[1], self.codes) if _is_coded(item) else super().read_masks(item)
        )

    def content_digest(self, item: Item) -> str:
        content = super().content_digest(item)
        return digest(content, self.codes) if _is_coded(item) else content
