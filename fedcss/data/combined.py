"""One source for all of a run's images: each is read by its own format, under the run's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedcss.core.labels import Task
from fedcss.core.seeds import digest
from fedcss.data.masks import Mask
from fedcss.data.renaming import new_name
from fedcss.data.source import Item, Source


class Combined(Source):
    """The scenario's data and the sites' own. It applies `data.rename`, so that no format must."""

    parts: Mapping[str, Source]
    """The sources, by the `origin` of their items."""

    def catalogue(self, task: Task) -> list[Item]:
        raise NotImplementedError("each part has a catalogue of its own")

    def image(self, item: Item) -> Image.Image:
        return self.parts[item.origin].image(_as_listed(item))

    def read_masks(self, item: Item) -> dict[str, Mask]:
        source = self.parts[item.origin]
        masks = source.read_masks(_as_listed(item))
        if not item.listed_classes:
            return masks
        merged: dict[str, Mask] = {}
        for name, mask in masks.items():
            # Merging changes the painting order, so what a later mask covers is cut out now.
            merged = {other: region & ~mask for other, region in merged.items()}
            new = new_name(source.rename, name)
            merged[new] = merged.get(new, mask) | mask
        return merged

    @property
    def embedded(self) -> bool:
        return any(part.embedded for part in self.parts.values())

    def vectors(self, items: Sequence[Item]) -> NDArray[np.float32]:
        rows = [self.parts[item.origin].vectors([_as_listed(item)]) for item in items]
        return np.concatenate(rows or [self.parts[""].vectors([])])

    def content_digest(self, item: Item) -> str:
        source = self.parts[item.origin]
        content = source.content_digest(_as_listed(item))
        return digest(content, list(source.rename.items())) if item.listed_classes else content


def combine(shared: Source, own: Mapping[str, Source]) -> Source:
    """Make the source that reads the scenario's data and, by site, the sites' own."""
    if not (own or shared.rename):
        return shared
    return Combined(format="combined", image_size=shared.image_size, parts={"": shared, **own})


def _as_listed(item: Item) -> Item:
    return replace(item, classes=item.listed_classes) if item.listed_classes else item
