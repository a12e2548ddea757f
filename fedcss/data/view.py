"""The images that a site may look at during one step, and no others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedcss.core.labels import IGNORE, fold
from fedcss.core.seeds import derive_seed, digest
from fedcss.core.sizes import sides
from fedcss.data.masks import VOID
from fedcss.data.partition import ClientData
from fedcss.data.source import Item, Part, Source


@dataclass(frozen=True)
class Example:
    """An image, and the classes that are labelled in it. Other lesions look like background."""

    item: Item
    labelled: tuple[str, ...]

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that it is known to show."""
        return tuple(name for name in self.item.classes if name in self.labelled)


@dataclass(frozen=True)
class View:
    """Some of a site's images, which are decoded only on request.

    A strategy gets one in place of the data. `examples` lists the images, `images` and `label_maps`
    decode them, and `showing`, `take` and `chunks` give smaller views.
    """

    site: str
    source: Source
    examples: tuple[Example, ...]
    labelled: tuple[str, ...]
    """The classes that the site labels here, whether or not an example shows them."""
    corruption: tuple[str, int] | None = None
    """The name and the severity of a corruption that is applied to the images."""
    passing: bool = False
    """Whether the images are looked at only once, so that nothing of them is cached."""

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, positions: Sequence[int]) -> "View":
        return replace(self, examples=tuple(self.examples[at] for at in positions))

    def showing(self, name: str) -> "View":
        return replace(self, examples=tuple(one for one in self.examples if name in one.classes))

    def chunks(self, size: int) -> Iterator["View"]:
        for start in range(0, len(self), size):
            yield replace(self, examples=self.examples[start : start + size])

    def group_counts(self) -> dict[str, int]:
        """How many groups show each labelled class."""
        groups: dict[str, set[str]] = {name: set() for name in self.labelled}
        for example in self.examples:
            for name in example.classes:
                groups[name].add(example.item.group)
        return {name: len(members) for name, members in groups.items()}

    def digests(self) -> list[str]:
        """For each example, a digest of its files."""
        return [self.source.content_digest(example.item) for example in self.examples]

    def label_digests(self, classes: Sequence[str]) -> list[str]:
        """For each example, a digest of all that its label map depends on."""
        return [
            digest(
                content,
                example.item.masked,
                example.item.classes,
                [(name, classes.index(name)) for name in example.classes],
            )
            for content, example in zip(self.digests(), self.examples, strict=True)
        ]

    def images(self) -> NDArray[np.uint8]:
        """Decode to (examples, 3, height, width)."""
        height, width = sides(self.source.image_size)
        pixels = np.empty((len(self), 3, height, width), np.uint8)
        for at, example in enumerate(self.examples):
            image = self.source.image(example.item).resize(
                (width, height), Image.Resampling.BICUBIC
            )
            pixels[at] = np.asarray(image).transpose(2, 0, 1)
        return pixels

    def corrupted(self, images: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Its decoded images under its corruption, which each image's content seeds."""
        from fedcss.data.corruptions import corrupt

        assert self.corruption
        changed = [
            corrupt(image.transpose(1, 2, 0), *self.corruption, derive_seed(content))
            for image, content in zip(images, self.digests(), strict=True)
        ]
        return np.stack(changed).transpose(0, 3, 1, 2)

    def label_maps(self, classes: Sequence[str]) -> NDArray[np.uint8]:
        """Paint (examples, height, width) indices into `classes`."""
        size = sides(self.source.image_size)
        maps = np.zeros((len(self), *size), np.uint8)
        for at, example in enumerate(self.examples):
            maps[at] = self.label_map(example, classes, size)
        return maps

    def label_map(
        self, example: Example, classes: Sequence[str], size: tuple[int, int] | None = None
    ) -> NDArray[np.uint8]:
        """Paint one example at a height and width, or by default at its own size.

        Every mask is painted, so that an unlabelled lesion leaves background, not what lies below.
        """
        masks = self.source.read_masks(example.item)
        shapes = (mask.shape for mask in masks.values())
        height, width = size or next(shapes, None) or self.source.image(example.item).size[::-1]
        painted = np.zeros((height, width), np.uint8)
        labels = {fold(name): classes.index(name) for name in example.classes} | {VOID: IGNORE}
        for name, mask in masks.items():
            inside = Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST)
            painted[np.asarray(inside)] = labels.get(fold(name), 0)
        return painted


def training_view(source: Source, client_data: ClientData, step: int, *, retained: bool) -> View:
    """What arrives at a step and, with `retained`, what earlier arrivals were allowed to leave."""
    deliveries = [
        delivery
        for delivery in client_data.deliveries
        if delivery.step == step or (retained and delivery.retain and delivery.step < step)
    ]
    labelled: dict[str, dict[str, None]] = defaultdict(dict)
    for delivery in deliveries:
        for name, classes in delivery.items.items():
            labelled[name] |= dict.fromkeys(classes)
    items = (item for item in client_data.items["train"] if item.id in labelled)
    examples = tuple(Example(item, tuple(labelled[item.id])) for item in items)
    classes = tuple(dict.fromkeys(name for delivery in deliveries for name in delivery.classes))
    return View(client_data.site, source, examples, classes)


def scoring_view(
    source: Source, client_data: ClientData, part: Part, classes: tuple[str, ...]
) -> View:
    """The held-out images, labelled with every class seen so far."""
    examples = tuple(Example(item, classes) for item in client_data.items[part])
    return View(client_data.site, source, examples, classes)
