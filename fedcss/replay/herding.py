"""A site's memory of real images, class by class in herding order."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.seeds import digest
from fedcss.core.sizes import Size, sides
from fedcss.data.view import View
from fedcss.models.inputs import images_of
from fedcss.store.arrays import load_arrays, save_arrays

FILE = "exemplars-{}.safetensors"


class Exemplars(NamedTuple):
    """The real images that a site keeps of past classes, with their class indices."""

    images: Tensor
    labels: Tensor
    groups: Tensor
    """A number that two images share if their group is the same."""

    def take(self, positions: Tensor) -> "Exemplars":
        return Exemplars(*(array[positions] for array in self))


class Embedder(Protocol):
    """A network that gives images their features."""

    def scores(self, view: View) -> Iterator[Tensor]: ...

    def apply(self, images: Tensor) -> Tensor: ...


def recall_exemplars(folder: Path, step: int, size: Size) -> Exemplars:
    """Load what the step before has left. Every step leaves a file, so no older one stands in."""
    if any((folder / FILE.format(earlier)).exists() for earlier in range(step)):
        return Exemplars(**load_arrays(folder / FILE.format(step - 1)))
    nothing = torch.empty(0, dtype=torch.int64)
    return Exemplars(torch.empty(0, 3, *sides(size), dtype=torch.uint8), nothing, nothing)


def next_exemplars(
    kept: Exemplars, arriving: View, classes: Sequence[str], embed: Embedder, quota: int
) -> Exemplars:
    """Cut each old class to the quota, and herd each arriving class anew, with its exemplars."""
    parts = []
    for label, name in enumerate(classes):
        old = kept.take(kept.labels == label)
        if not (view := arriving.showing(name)):
            parts.append(old.take(torch.arange(min(quota, len(old.labels)))))
            continue
        features = [*embed.scores(view), *([embed.apply(old.images)] if len(old.images) else [])]
        for pick in herd(torch.cat(features), quota):
            if pick >= len(view):
                parts.append(old.take(torch.tensor([pick - len(view)])))
                continue
            group = int(digest(view.examples[pick].item.group)[:15], 16)
            parts.append(Exemplars(images_of(view.take([pick])), *torch.tensor([[label], [group]])))
    return Exemplars(*(torch.cat(arrays) for arrays in zip(*parts, strict=True)))


def keep_exemplars(folder: Path, step: int, exemplars: Exemplars) -> None:
    save_arrays(folder / FILE.format(step), exemplars._asdict())


def herd(features: Tensor, count: int) -> list[int]:
    """iCaRL's order: each pick brings the mean of the picks closest to the mean of all."""
    features = F.normalize(features)
    mean, picks = features.mean(0), list[int]()
    for number in range(1, min(count, len(features)) + 1):
        distances = (number * mean - features[picks].sum(0) - features).norm(dim=1)
        distances[picks] = torch.inf
        picks.append(int(distances.argmin()))
    return picks
