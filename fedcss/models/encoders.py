"""The two families of segmentation network: each is an encoder with the head that suits it."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.segmentation.deeplabv3 import ASPP

from fedcss.core.errors import InputError
from fedcss.core.sizes import Size
from fedcss.models.backbones import Normalise, check_backbone, create_backbone
from fedcss.scenario.settings import Model


class Encoder(nn.Module):
    """Maps images to four feature maps, and has a head that suits them."""

    rate_factor: float
    """How fast it should learn when pretrained, relative to the head."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.normalise = Normalise(backbone)
        self.backbone = backbone

    def activated(self, maps: Tensor) -> Tensor:
        """One of its maps, as the next layer gets it."""
        return maps

    def for_head(self, maps: list[Tensor], model: Model) -> Tensor:
        return maps[-1]

    def build_head(self, model: Model) -> nn.Module:
        raise NotImplementedError


class ResNetEncoder(Encoder):
    """Gives each stage's output before its last activation, which is where POD distils."""

    rate_factor = 0.2

    def __init__(self, backbone: Any) -> None:
        super().__init__(backbone)
        for stage in self._stages():
            setattr(stage[-1], "act3" if hasattr(stage[-1], "act3") else "act2", nn.Identity())

    def forward(self, images: Tensor) -> list[Tensor]:
        net = self.backbone
        features = net.maxpool(net.act1(net.bn1(net.conv1(self.normalise(images)))))
        maps = []
        for stage in self._stages():
            maps.append(stage(features))
            features = maps[-1].relu()
        return maps

    def activated(self, maps: Tensor) -> Tensor:
        return maps.relu()

    def build_head(self, model: Model) -> nn.Module:
        """DeepLabV3's atrous pyramid, without dropout."""
        rates = [rate * 16 // model.output_stride for rate in (6, 12, 18)]
        pyramid = ASPP(self.backbone.num_features, rates, model.head_width)
        pyramid.project[-1] = nn.Identity()
        for layer in pyramid.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.xavier_normal_(layer.weight)
        return nn.Sequential(nn.ReLU(), pyramid)

    def _stages(self) -> list[Any]:
        return [getattr(self.backbone, f"layer{number}") for number in (1, 2, 3, 4)]


class TransformerEncoder(Encoder):
    """Gives the patch tokens of four evenly spaced blocks."""

    rate_factor = 0.02

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.backbone.forward_intermediates(
            self.normalise(images),
            indices=quarters(self.backbone),
            norm=True,
            intermediates_only=True,
        )

    def for_head(self, maps: list[Tensor], model: Model) -> Tensor:
        return torch.cat(maps[-model.layers :], 1) if model.layers > 1 else maps[-1]

    def build_head(self, model: Model) -> nn.Module:
        layers = len(quarters(self.backbone)[-model.layers :])
        return LightHead(layers * self.backbone.num_features, model.head_width)


def quarters(transformer: Any) -> list[int]:
    """Four evenly spaced blocks, the last among them."""
    return sorted({max(0, len(transformer.blocks) * part // 4 - 1) for part in (1, 2, 3, 4)})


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


def encoder_family(model: Model) -> type[Encoder]:
    check_backbone(model)
    family = timm.models.model_entrypoint(model.timm_name).__module__.rpartition(".")[2]
    if family == "resnet":
        return ResNetEncoder
    if family == "vision_transformer":
        return TransformerEncoder
    raise InputError(
        "model.backbone: segmentation needs one of timm's ResNets or plain vision transformers, "
        f"such as DINOv2, and {model.timm_name} is neither"
    )


def build_encoder(model: Model, image_size: Size, *, load: bool) -> Encoder:
    family = encoder_family(model)
    options = {"output_stride": model.output_stride} if family is ResNetEncoder else {}
    return family(create_backbone(model, image_size, load=load, **options))
