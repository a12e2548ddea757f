"""A site's training set for one step: its current images, followed by its replay."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from fedcss.core.memory import at_once
from fedcss.core.payloads import Arrays
from fedcss.core.seeds import derive_seed
from fedcss.data.view import View
from fedcss.device import global_seed, seeded
from fedcss.method.protocol import ClientContext
from fedcss.method.segmentation.inference import Inference
from fedcss.method.weights.augmentation import augment, view_labels, whole_views
from fedcss.method.weights.examples import Examples
from fedcss.models.inputs import images_of, label_maps_of
from fedcss.replay.buffer import ReplayBuffer
from fedcss.scenario.settings import Training

CHUNK = 64
"""Examples are prepared this many at a time, and then read from files that are mapped to memory."""


class Frames(Examples):
    """A site's images, which are augmented anew for every batch.

    Each example has `inputs`, `labels`, `labelled` and `replayed`, as `Batch` describes them.
    """

    def __init__(self, chunks: Sequence[Arrays], training: Training) -> None:
        super().__init__(chunks)
        self.training = training

    def draw(self, indices: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return the network's inputs for some examples, and their labels."""
        images, masks = (self.take(name, indices) for name in ("inputs", "labels"))
        return augment(images, masks, self.training, random)


class EncodedFrames(Frames):
    """A frozen encoder's features of a few views of each image, of which a batch draws one."""

    def draw(self, indices: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
        views = torch.randint(self.training.views, indices.shape, generator=random)
        features, labels = (self.take(name, indices, views) for name in ("inputs", "labels"))
        return features.permute(0, 3, 1, 2), labels.long()


def example_chunks(context: ClientContext) -> Iterator[Callable[[], Arrays]]:
    """Yield a function that loads each chunk of examples.

    The classes that the site labels at this step count as labelled in its replay too.
    """
    classes = context.step.classes

    def chunk(images: Tensor, labels: Tensor, names: list[tuple[str, ...]], old: bool) -> Arrays:
        labelled = torch.tensor([[name in row for name in classes] for row in names])
        replayed = torch.full((len(images),), old)
        return {"inputs": images, "labels": labels, "labelled": labelled, "replayed": replayed}

    def current(view: View) -> Arrays:
        names = [example.labelled for example in view.examples]
        return chunk(images_of(view), label_maps_of(view, classes), names, old=False)

    for view in context.view.chunks(at_once(CHUNK, context.settings.data.image_size)):
        yield partial(current, view)
    for kept in ReplayBuffer(context.storage, context.step.index).samples():
        names = [context.view.labelled] * len(kept["images"])
        yield partial(chunk, kept["images"], kept["labels"], names, old=True)


def encode_views(chunk: Arrays, inference: Inference, training: Training, seed: int) -> Arrays:
    """Replace the images by the features of the whole image and of augmented copies of it."""
    images, masks, random = chunk["inputs"], chunk["labels"], seeded(seed)
    views = [(images, view_labels(masks, whole_views(len(masks)), training.loss_stride))]
    with global_seed(derive_seed(seed)):  # For an augmentation that takes no generator.
        for _ in range(training.views - 1):
            views.append(augment(images, masks.clone(), training, random))
    features = [inference.encode(pictures).permute(0, 2, 3, 1).cpu() for pictures, _ in views]
    labels = [one for _, one in views]
    return chunk | {"inputs": torch.stack(features, 1), "labels": torch.stack(labels, 1).byte()}
