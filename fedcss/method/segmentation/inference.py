"""Applying a global segmentation model to whole images."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedcss.core.payloads import Arrays
from fedcss.core.seeds import digest
from fedcss.data.view import View
from fedcss.learning.device import arithmetic
from fedcss.learning.pseudo_labels import top_class
from fedcss.learning.segmenter import Segmenter
from fedcss.method.pixels import images_of
from fedcss.scenario.settings import Settings
from fedcss.store.arrays import arrays_digest
from fedcss.store.cache import cached


class Inference:
    """A network, with a cache behind its encoder if that is the pretrained one for good."""

    def __init__(self, settings: Settings, model: Arrays, classes: Sequence[str]) -> None:
        self.settings = settings
        self.model = model
        self.network = Segmenter.holding(model, settings.model, settings.data.image_size, classes)

    def encode(self, images: Tensor) -> Tensor:
        training = self.settings.training
        if any(training.at(step).encoder_rate_factor != 0 for step in (0, 1)):
            return self.network.encode(images)
        key = digest(self._encoder_key, arrays_digest({"images": images}))
        return cached("encoded", key, lambda: {"features": self.network.encode(images)})["features"]

    def segment(self, images: Tensor) -> Iterator[Tensor]:
        """Logits, a few images at a time."""
        return self.network.logits(self.encode(images), images.shape[-1])

    def predict(self, view: View) -> NDArray[np.uint8]:
        batches = [top_class(logits).byte() for logits in self.segment(images_of(view))]
        return torch.cat(batches).cpu().numpy()

    @cached_property
    def _encoder_key(self) -> str:
        weights = {name: a for name, a in self.model.items() if name.startswith("encoder.")}
        model = self.settings.model
        return digest(model.timm_name, model.output_stride, arrays_digest(weights), arithmetic())
