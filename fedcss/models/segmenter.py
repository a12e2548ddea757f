"""The segmentation network."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.memory import INFERENCE_BATCH, at_once
from fedcss.core.sizes import Size, sides
from fedcss.device import autocast, device, precision
from fedcss.models.decoders import build_head
from fedcss.models.encoders import build_encoder
from fedcss.models.network import Network
from fedcss.models.own import OwnMapEncoder
from fedcss.scenario.settings import Model


def enlarge(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize bilinearly, by two matrix products, which are quicker than `interpolate`."""
    identities = (torch.eye(side, dtype=maps.dtype, device=maps.device) for side in maps.shape[2:])
    rows, columns = (
        F.interpolate(identity[None], side, mode="linear")[0]
        for identity, side in zip(identities, size, strict=True)
    )
    return rows.T @ (maps @ columns)


class Prediction(NamedTuple):
    """What a segmenter makes of a batch: its feature maps, and logits that are not yet enlarged."""

    maps: list[Tensor]
    """The encoder's maps, unless it is frozen, and then the head's."""
    small_logits: Tensor
    """The logits at the resolution of the head: (images, classes, rows, columns)."""

    def logits(self, size: Sequence[int]) -> Tensor:
        """Return the logits, enlarged to a height and a width."""
        return enlarge(self.small_logits, size)


class Segmenter(Network):
    """An encoder, a decoder as its `head`, and a linear classifier of each pixel's features."""

    def __init__(self, model: Model, image_size: Size, classes: Sequence[str], *, load: bool):
        encoder = (OwnMapEncoder if model.network else build_encoder)(model, image_size, load=load)
        head = build_head(encoder, model)
        super().__init__(model, encoder, head.module, head.width, classes)
        self.gather, self.bulky = head.gather, head.bulky

    def forward(self, images: Tensor) -> Prediction:
        with autocast():
            maps = self.encoder(images)
        decoded = self.decode(self.gather(maps))
        return Prediction(self.encoder.distilled(maps) + decoded.maps, decoded.small_logits)

    def decode(self, features: Tensor) -> Prediction:
        """Apply the head and the classifier to the encoder's gathered maps."""
        with autocast():
            hidden = self.head(features)
        rows = self.rows
        logits = F.conv2d(hidden.to(rows.dtype), rows[:, :-1, None, None], rows[:, -1])
        return Prediction([hidden], logits.contiguous())

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:
        """Compute what `decode` takes, in half precision where the hardware computes in it."""
        batches = images.split(at_once(INFERENCE_BATCH, images.shape[2:]))
        with autocast():
            maps = (self.encoder(batch.to(device())) for batch in batches)
            return torch.cat([self.gather(one).to(precision()) for one in maps])

    @torch.no_grad()
    def logits(self, features: Tensor, size: Size) -> Iterator[Tensor]:
        """Yield the logits at `size` of encoded images, a few at a time."""
        for batch in features.split(at_once(INFERENCE_BATCH, size, len(self.classifier))):
            yield self.decode(batch.to(device())).logits(sides(size))
