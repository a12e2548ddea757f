"""Frozen networks that describe an image, or each patch of it, by a vector of unit length."""

import math
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedcss.core.errors import InputError
from fedcss.core.sizes import Size
from fedcss.device import autocast, seeded
from fedcss.models.backbones import Normalise, create_backbone
from fedcss.models.encoders import quarters
from fedcss.scenario.settings import Model

WHOLE_IMAGE_WEIGHT = 0.7


class Extractor(nn.Module):
    """The backbone's own vector. With several layers, also the middle of each of their maps."""

    stored_as = torch.float32

    def __init__(self, model: Model, image_size: Size) -> None:
        super().__init__()
        self.backbone: Any = create_backbone(model, image_size, load=True)
        self.normalise = Normalise(self.backbone)
        self.layers = model.layers

    def forward(self, images: Tensor) -> Tensor:
        if self.layers == 1:
            with autocast():
                return F.normalize(self.backbone(self.normalise(images)).float())
        whole, maps = self.look(images)
        middles = [_middle(one).mean((2, 3)) for one in maps]
        return F.normalize(torch.cat([F.normalize(one) for one in (*middles, whole)], 1))

    def look(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The backbone's own vector, and the maps of its last stages."""
        net = self.backbone
        if not hasattr(net, "forward_intermediates"):
            raise InputError("model.backbone: timm cannot give the inner layers of this network")
        plain_transformer = hasattr(net, "cls_token") and hasattr(net, "blocks")
        stages = quarters(len(net.blocks))[-self.layers :] if plain_transformer else self.layers
        with autocast():
            last, maps = net.forward_intermediates(
                self.normalise(images), indices=stages, norm=True
            )
            return net.forward_head(last, pre_logits=True).float(), [one.float() for one in maps]


def _middle(maps: Tensor) -> Tensor:
    """Cut off a quarter on every side."""
    down, across = (-(side // 4) for side in maps.shape[2:])
    return F.pad(maps, (across, across, down, down))


class PatchExtractor(Extractor):
    """Each patch's tokens with the image's own vector: (images, rows, columns, features)."""

    stored_as = torch.float16

    def forward(self, images: Tensor) -> Tensor:
        whole, maps = self.look(self._in_whole_cells(images))
        grid = maps[0].shape[2:]
        tokens = [
            F.normalize(F.interpolate(one, grid, mode="bilinear")) / len(maps) ** 0.5
            for one in maps
        ]
        context = WHOLE_IMAGE_WEIGHT * F.normalize(whole)[..., None, None].expand(-1, -1, *grid)
        return F.normalize(torch.cat([*tokens, context], 1)).permute(0, 2, 3, 1)

    def _in_whole_cells(self, images: Tensor) -> Tensor:
        """Otherwise the last cell would overhang or fall short, and the grid miss its labels.

        A network of a fixed size is a transformer, whose patches `Normalise` sees to.
        """
        stride = self.backbone.feature_info[-1]["reduction"]
        size = tuple(math.ceil(side / stride) * stride for side in images.shape[2:])
        if self.backbone.pretrained_cfg.get("fixed_input_size") or size == images.shape[2:]:
            return images
        return F.interpolate(images.float(), size, mode="bilinear")


@lru_cache(maxsize=1)
def random_projection(features: int, width: int, seed: int) -> Tensor:
    return torch.randn(features, width, generator=seeded(seed))


def expand(features: Tensor, projection: Tensor) -> Tensor:
    """Random ReLU features of unit length."""
    return F.normalize((features.float() @ projection).relu(), dim=-1)
