"""Applying a segmentation network to whole images."""

from collections.abc import Iterator
from functools import cached_property

from torch import Tensor, nn

from fedcss.core.memory import INFERENCE_BATCH, at_once
from fedcss.core.seeds import digest
from fedcss.core.sizes import Size
from fedcss.core.version import class_digest, code_digest
from fedcss.data.named_files import named_files_digest
from fedcss.data.view import View
from fedcss.device import arithmetic
from fedcss.method.protocol import Predictor, is_shipped
from fedcss.models.inputs import images_of
from fedcss.models.network import Applied
from fedcss.models.segmenter import Segmenter
from fedcss.scenario.settings import Settings
from fedcss.store.arrays import arrays_digest
from fedcss.store.cache import cached

CHUNK = 128


class Inference(Predictor):
    """A network, with a cache behind its encoder if that is the pretrained one for good.

    A `custom` network is built by code that the cache's key does not cover, so it has no cache.
    """

    def __init__(self, settings: Settings, network: Segmenter, *, custom: bool = False) -> None:
        self.settings = settings
        self.network = network
        self.custom = custom

    def encode(self, images: Tensor) -> Tensor:
        if self.custom or not self.settings.training.frozen_throughout():
            return self.network.encode(images)
        key = digest(self._encoder_key, arrays_digest({"images": images}))
        return cached("encoded", key, lambda: {"features": self.network.encode(images)})["features"]

    def segment(
        self, images: Tensor, size: Size | None = None, *, passing: bool = False
    ) -> Iterator[Tensor]:
        """Yield logits at the images' size or at `size`, a few images at a time.

        Nothing is cached of images that are only `passing`.
        """
        encode, whole = self.network.encode if passing else self.encode, images.shape[2:]
        parts = images.split(at_once(INFERENCE_BATCH, whole)) if self.network.bulky else [images]
        for part in parts:
            yield from self.network.logits(encode(part), size or whole)

    def scores(self, view: View) -> Iterator[Tensor]:
        for chunk in view.chunks(at_once(CHUNK, view.source.image_size)):
            yield from self.segment(images_of(chunk), passing=view.passing)

    def module(self) -> nn.Module:
        return Applied(self.network, lambda prediction, images: prediction.logits(images.shape[2:]))

    @cached_property
    def _encoder_key(self) -> str:
        weights = {n: a.contiguous() for n, a in self.network.encoder.state_dict().items()}
        model = self.settings.model
        shape = model.model_dump(include={"network", "decoder", "output_stride", "layers"})
        layers = {type(layer) for layer in self.network.modules()}
        code = code_digest(*sorted({layer.__module__ for layer in layers if is_shipped(layer)}))
        own = model.network and class_digest(type(model.network)), named_files_digest(model.network)
        inputs = model.timm_name, own, shape, arrays_digest(weights)
        return digest(inputs, arithmetic(), code)
