"""A site's training set for one step: its current images, followed by its replay."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedcss.core.payloads import Arrays
from fedcss.learning.augmentation import random_views, view_images, view_labels, whole_views
from fedcss.learning.device import seeded
from fedcss.method.pixels import images_of, label_maps_of
from fedcss.method.protocol import Turn
from fedcss.method.replay.memory import recall
from fedcss.method.segmentation.inference import Inference

CHUNK = 64


@dataclass(frozen=True)
class Examples:
    """Images that are augmented afresh for every batch."""

    inputs: Tensor
    labels: Tensor
    labelled: Tensor
    replayed: Tensor
    stride: int

    def draw(self, indices: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """The network's inputs, and their labels."""
        views = random_views(len(indices), random)
        labels = view_labels(self.labels[indices], views, self.stride)
        return view_images(self.inputs[indices], views), labels


class EncodedExamples(Examples):
    """For a frozen encoder: a few views of each image, encoded in advance."""

    def draw(self, indices: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
        views = torch.randint(self.inputs.shape[1], indices.shape, generator=random)
        views = views.to(indices.device, non_blocking=True)
        return self.inputs[indices, views].permute(0, 3, 1, 2), self.labels[indices, views].long()


def gather_examples(turn: Turn) -> list[Arrays]:
    """The site's examples in chunks. In replay, the classes labelled now count as absent."""
    classes, view = turn.step.classes, turn.view

    def chunk(images: Tensor, labels: Tensor, names: list[tuple[str, ...]], old: bool) -> Arrays:
        labelled = torch.tensor([[name in row for name in classes] for row in names])
        replayed = torch.full((len(images),), old)
        return {"inputs": images, "labels": labels, "labelled": labelled, "replayed": replayed}

    current = [
        chunk(images_of(v), label_maps_of(v, classes), [e.labelled for e in v.examples], False)
        for v in view.chunks(CHUNK)
    ]
    return current + [
        chunk(kept["images"], kept["labels"], [view.labelled] * len(kept["images"]), True)
        for kept in recall(turn)
    ]


def encode_views(chunk: Arrays, inference: Inference, count: int, stride: int, seed: int) -> Arrays:
    """Replace the images by the features of the whole image and of `count - 1` random views."""
    images, random = chunk["inputs"], seeded(seed)
    views = [random_views(len(images), random) for _ in range(count - 1)]
    pictures = [images, *(view_images(images, one) for one in views)]
    features = [inference.encode(one).permute(0, 2, 3, 1).cpu() for one in pictures]
    labels = [view_labels(chunk["labels"], v, stride) for v in (whole_views(len(images)), *views)]
    return chunk | {"inputs": torch.stack(features, 1), "labels": torch.stack(labels, 1).byte()}
