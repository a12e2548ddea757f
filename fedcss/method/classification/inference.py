"""Applying a classification network to whole images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor, nn

from fedcss.core.memory import at_once
from fedcss.data.view import View
from fedcss.device import device
from fedcss.method.protocol import Predictor
from fedcss.models.classifier import Classifier, ClassifierOutput
from fedcss.models.inputs import images_of
from fedcss.models.network import Applied

CHUNK, BATCH = 512, 32


@dataclass(frozen=True)
class Inference(Predictor):
    """The predictor of a trained classifier. `read` picks the scores from the network's output."""

    network: Classifier
    read: Callable[[ClassifierOutput], Tensor] = attrgetter("logits")

    def scores(self, view: View) -> Iterator[Tensor]:
        for chunk in view.chunks(at_once(CHUNK, view.source.image_size)):
            yield self.apply(images_of(chunk))

    @torch.no_grad()
    def apply(self, images: Tensor) -> Tensor:
        batches = images.split(at_once(BATCH, images.shape[2:]))
        return torch.cat([self.read(self.network(batch.to(device()))) for batch in batches])

    def module(self) -> nn.Module:
        return Applied(self.network, lambda output, _: self.read(output))


def embedder(network: Classifier) -> Inference:
    """Gives features in place of scores."""
    return Inference(network, attrgetter("features"))
