"""A site's memory of real images, class by class in herding order."""

from typing import NamedTuple

import torch
from torch import Tensor

from fedcss.core.seeds import digest
from fedcss.learning.classifier import Classifier, herd
from fedcss.method.classification.inference import embedder
from fedcss.method.pixels import images_of
from fedcss.method.protocol import Turn
from fedcss.store.arrays import load_arrays, save_arrays

FILE = "exemplars-{}.safetensors"


class Exemplars(NamedTuple):
    images: Tensor
    labels: Tensor
    groups: Tensor
    """A number that two images share if their group is the same."""

    def take(self, positions: Tensor) -> "Exemplars":
        return Exemplars(*(array[positions] for array in self))


def recall_exemplars(turn: Turn) -> Exemplars:
    """A site that has kept exemplars keeps them at every step, so older ones never stand in."""
    if turn.kept(FILE):
        return Exemplars(**load_arrays(turn.shelf / FILE.format(turn.step.index - 1)))
    size, nothing = turn.settings.data.image_size, torch.empty(0, dtype=torch.int64)
    return Exemplars(torch.empty(0, 3, size, size, dtype=torch.uint8), nothing, nothing)


def next_exemplars(turn: Turn, network: Classifier, quota: int) -> Exemplars:
    """Old classes lose their tails. A class that arrives is herded anew, its exemplars included."""
    kept, embed = recall_exemplars(turn), embedder(network)
    parts = []
    for label, name in enumerate(turn.step.classes):
        old = kept.take(kept.labels == label)
        if not (view := turn.view.showing(name)):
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


def keep_exemplars(turn: Turn, exemplars: Exemplars) -> None:
    save_arrays(turn.shelf / FILE.format(turn.step.index), exemplars._asdict())
