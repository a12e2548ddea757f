"""The decoders of segmentation, which turn an encoder's maps into the features of each pixel.

U-Net, FPN and SegFormer are those of segmentation-models-pytorch, which takes seconds to import and
is imported only for them. DeepLabV3's pyramid is torchvision's.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.segmentation.deeplabv3 import ASPP

from fedcss.core.errors import InputError
from fedcss.models.encoders import MapEncoder, ResNetEncoder
from fedcss.scenario.settings import Decoder, Model

NARROWEST = 8
FPN_GROUPS = 32


class Head(NamedTuple):
    """A decoder, fitted to an encoder."""

    module: nn.Module
    width: int
    """The number of channels that the module gives to the classifier."""
    gather: Callable[[list[Tensor]], Tensor]
    """Joins the encoder's maps into the module's one input, as a frozen encoder caches it."""
    bulky: bool = True
    """Whether that input may be many times as large as the image."""


def last_maps(count: int, maps: list[Tensor]) -> Tensor:
    """Join the last maps, at the resolution of the finest of them."""
    finest, *others = maps[-count:]
    others = [_resized(one, finest.shape[2:]) for one in others]
    return torch.cat([finest, *others], 1) if others else finest


def _resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return maps if maps.shape[2:] == tuple(size) else F.interpolate(maps, size, mode="bilinear")


def _deeplabv3(encoder: MapEncoder, model: Model) -> Head:
    """DeepLabV3's atrous pyramid (Chen et al., 2017) on the last map, without dropout."""
    rates = [max(1, rate * 16 // encoder.strides[-1]) for rate in (6, 12, 18)]
    pyramid = ASPP(encoder.channels[-1], rates, model.head_width)
    pyramid.project[-1] = nn.Identity()
    for layer in pyramid.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.xavier_normal_(layer.weight)
    activation = nn.ReLU() if isinstance(encoder, ResNetEncoder) else nn.Identity()
    module = nn.Sequential(activation, pyramid)
    return Head(module, model.head_width, partial(last_maps, 1), bulky=False)


class LightHead(nn.Module):
    """Joins each token with its image's mean token, then mixes neighbours."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.token = nn.Conv2d(channels, width, 1)
        self.context = nn.Conv2d(channels, width, 1, bias=False)
        self.neighbours = nn.Conv2d(width, width, 3, padding=1, groups=width // 8)

    def forward(self, tokens: Tensor) -> Tensor:
        mean = F.avg_pool2d(tokens, tokens.shape[2:])  # On a CPU, `mean` first copies to float32.
        joined = F.gelu(self.token(tokens) + self.context(mean))
        return joined + F.gelu(self.neighbours(joined))


def _light(encoder: MapEncoder, model: Model) -> Head:
    module = LightHead(sum(encoder.channels[-model.layers :]), model.head_width)
    return Head(module, model.head_width, partial(last_maps, model.layers), bulky=not encoder.plain)


class Pyramid(nn.Module):
    """Gives a decoder four or five maps, each exactly half as large as the one before.

    The maps travel to it as one tensor, in which each is folded to the size of the coarsest. A
    plain transformer's maps, which are all of one size, are spread over four sizes as in ViTDet.
    """

    def __init__(
        self, encoder: MapEncoder, most: int, make: Callable[[list[int]], nn.Module], image: int = 2
    ) -> None:
        """The decoder is told of an image that is `image` times as large as the finest map."""
        super().__init__()
        self.image = image
        self.channels, strides = encoder.channels[-most:], encoder.strides[-most:]
        self.folds = [round(strides[-1] / stride) for stride in strides]
        self.sources = [0] * (4 - len(strides)) + list(range(len(strides)))
        self.decoder = make([3, *(self.channels[at] for at in self.sources)])

    def gather(self, maps: list[Tensor]) -> Tensor:
        grid, folded = maps[-1].shape[2:], []
        for one, fold in zip(maps[-len(self.folds) :], self.folds, strict=True):
            folded.append(F.pixel_unshuffle(_resized(one, [fold * side for side in grid]), fold))
        return torch.cat(folded, 1)

    def forward(self, features: Tensor) -> Tensor:
        depths = [count * fold**2 for count, fold in zip(self.channels, self.folds, strict=True)]
        maps = list(map(F.pixel_shuffle, features.split(depths, 1), self.folds))
        size = [math.ceil(side / 2) if self.folds[0] == 1 else side for side in features.shape[2:]]
        levels: list[Tensor] = []
        for at in reversed(self.sources):
            levels.insert(0, _resized(maps[at], size))
            size = [2 * side for side in size]
        image = features.new_empty(1, 0, *(self.image * side for side in levels[0].shape[2:]))
        return self.decoder([image, *levels])


def _unet(encoder: MapEncoder, model: Model) -> Head:
    """U-Net (Ronneberger et al., 2015). Each block has half the channels of the one before."""
    from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder

    blocks = max(4, len(encoder.channels))
    widths = [max(NARROWEST, model.head_width >> block) for block in range(blocks)]
    module = Pyramid(encoder, blocks, lambda channels: UnetDecoder(channels, widths, blocks))
    return Head(module, widths[-1], module.gather)


def _fpn(encoder: MapEncoder, model: Model) -> Head:
    """The semantic FPN (Kirillov et al., 2019), without dropout. It has no BatchNorm."""
    from segmentation_models_pytorch.decoders.fpn.decoder import FPNDecoder

    width = FPN_GROUPS * max(2, model.head_width // 2 // FPN_GROUPS)  # No group of one channel.
    module = Pyramid(encoder, 4, lambda c: FPNDecoder(c, 4, model.head_width, width, dropout=0))
    return Head(module, width, module.gather)


def _segformer(encoder: MapEncoder, model: Model) -> Head:
    """SegFormer's decoder of linear layers (Xie et al., 2021)."""
    from segmentation_models_pytorch.decoders.segformer.decoder import SegformerDecoder

    module = Pyramid(encoder, 4, lambda c: SegformerDecoder(c, 4, model.head_width), image=4)
    return Head(module, model.head_width, module.gather)


DECODERS: dict[Decoder, Callable[[MapEncoder, Model], Head]] = {
    "deeplabv3": _deeplabv3,
    "unet": _unet,
    "fpn": _fpn,
    "segformer": _segformer,
    "light": _light,
}


def build_head(encoder: MapEncoder, model: Model) -> Head:
    """Make the decoder that the scenario names, or else the one that suits the encoder."""
    if model.network and not model.decoder:
        return Head(nn.Identity(), encoder.channels[-1], partial(last_maps, 1))
    decoder = model.known_decoder or ("light" if encoder.plain else "fpn")
    if decoder == "fpn" and model.layers > 1:
        cause = f"is for the decoder light, and {model.timm_name} gets fpn"
        raise InputError(f"model.layers: {cause}; set it to 1, or set model.decoder")
    return DECODERS[decoder](encoder, model)
