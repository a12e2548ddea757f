"""A segmentation network whose classifier grows by class name."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays
from fedcss.learning.device import autocast, device, global_seed, precision, seeded
from fedcss.learning.encoders import build_encoder
from fedcss.scenario.settings import Model

INFERENCE_BATCH = 8


class Prediction(NamedTuple):
    maps: list[Tensor]
    """The encoder's maps, unless it is frozen, and then the head's."""
    small_logits: Tensor
    """At the resolution of the head."""

    def logits(self, size: Sequence[int]) -> Tensor:
        return F.interpolate(self.small_logits, tuple(size), mode="bilinear")


def row_name(label: str) -> str:
    """The array that holds a class's classifier weights, followed by its bias."""
    return f"classifier.{class_key(label)}"


def random_row(width: int, seed: int) -> Tensor:
    """Drawn as torch draws a new convolution."""
    return (2 * torch.rand(width + 1, generator=seeded(seed)) - 1) * width**-0.5


class Segmenter(nn.Module):
    """Its logits follow the order of `classes`; its weights are stored by class name."""

    def __init__(self, model: Model, image_size: int, classes: Sequence[str], *, load: bool):
        super().__init__()
        self.encoder = build_encoder(model, image_size, load=load)
        self.head = self.encoder.build_head(model)
        self.classifier = nn.ParameterDict()
        for name in classes:
            self.classifier[class_key(name)] = nn.Parameter(torch.empty(model.head_width + 1))

    @staticmethod
    def first_weights(model: Model, image_size: int, seed: int) -> Arrays:
        """The pretrained encoder and a random head, with no class yet."""
        with global_seed(seed):
            return dict(Segmenter(model, image_size, (), load=True).state_dict())

    @staticmethod
    def holding(
        weights: Arrays, model: Model, image_size: int, classes: Sequence[str]
    ) -> "Segmenter":
        """A network on the device, in evaluation mode, that takes over the given arrays."""
        with torch.device("meta"):
            network = Segmenter(model, image_size, classes, load=False)
        network.load_state_dict(weights, assign=True)
        network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network.eval()

    def forward(self, images: Tensor) -> Prediction:
        with autocast():
            maps = self.encoder(images)
        decoded = self.decode(maps[-1])
        return Prediction(maps + decoded.maps, decoded.small_logits)

    def decode(self, features: Tensor) -> Prediction:
        """Everything after the encoder."""
        with autocast():
            hidden = self.head(features)
        rows = torch.stack(list(self.classifier.values()))
        logits = F.conv2d(hidden.to(rows.dtype), rows[:, :-1, None, None], rows[:, -1])
        return Prediction([hidden], logits.contiguous())

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:
        """What `decode` takes, in half precision where the hardware computes in it."""
        with autocast():
            batches = images.split(INFERENCE_BATCH)
            features = torch.cat([self.encoder(batch.to(device()))[-1] for batch in batches])
        return features.to(precision())

    @torch.no_grad()
    def logits(self, features: Tensor, side: int) -> Iterator[Tensor]:
        """Logits at `side` pixels for encoded images, a few at a time."""
        for batch in features.split(INFERENCE_BATCH):
            yield self.decode(batch.to(device())).logits((side, side))
