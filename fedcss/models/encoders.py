"""The encoders of segmentation: timm's networks, giving feature maps from fine to coarse."""

from typing import Any, TypeVar

import timm
from timm.models import ResNet
from torch import Tensor, nn

from fedcss.core.errors import InputError
from fedcss.core.sizes import Size
from fedcss.models.backbones import Normalise, create_backbone
from fedcss.models.network import Encoder
from fedcss.scenario.settings import Model

MOST_MAPS = 5

T = TypeVar("T")


class MapEncoder(Encoder):
    """An encoder that gives a list of feature maps, each (images, channels, rows, columns)."""

    channels: list[int]
    """The number of channels of each map."""
    strides: list[int]
    """How many times smaller than the image each map is."""
    plain: bool = False
    """Whether all its maps have one resolution, as a ViT's do."""

    def activated(self, maps: Tensor) -> Tensor:
        """Return one of its maps as the next layer gets it."""
        return maps

    def distilled(self, maps: list[T]) -> list[T]:
        """Pick the maps that a loss sees ahead of the head's. By default they are the last four."""
        return maps[-4:]


class ResNetEncoder(MapEncoder):
    """DeepLabV3's ResNet. It gives each stage's output before its activation, where POD distils."""

    def __init__(self, backbone: Any, output_stride: int) -> None:
        super().__init__()
        self.normalise = Normalise(backbone)
        self.backbone = backbone
        self.channels = [stage["num_chs"] for stage in backbone.feature_info[1:]]
        self.strides = [min(stride, output_stride) for stride in (4, 8, 16, 32)]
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

    def _stages(self) -> list[Any]:
        return [getattr(self.backbone, f"layer{number}") for number in (1, 2, 3, 4)]


class TimmEncoder(MapEncoder):
    """Any timm network that has feature maps. It gives the last map of each resolution.

    A plain network, such as a ViT, has one resolution, and gives four evenly spaced blocks.
    """

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        stages = list(backbone.feature_info)
        strides = [stage["reduction"] for stage in stages]
        self.plain = len(set(strides)) == 1
        self.indices = quarters(len(stages)) if self.plain else _last_of_each(strides)
        self.channels = [stages[at]["num_chs"] for at in self.indices]
        self.strides = [strides[at] for at in self.indices]
        self.rate_factor = 0.02 if self.plain else 0.2
        self.normalise = Normalise(backbone)
        if not self.plain:  # The layers after the last map would be sent, and never used.
            backbone.prune_intermediate_layers(self.indices, prune_norm=True)
        self.backbone = backbone

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.backbone.forward_intermediates(
            self.normalise(images), indices=self.indices, norm=self.plain, intermediates_only=True
        )


def quarters(blocks: int) -> list[int]:
    """Pick four evenly spaced blocks of a transformer, the last among them."""
    return sorted({max(0, blocks * part // 4 - 1) for part in (1, 2, 3, 4)})


def _last_of_each(strides: list[int]) -> list[int]:
    last = {stride: at for at, stride in enumerate(strides) if stride > 1}
    return sorted(last.values())[-MOST_MAPS:]


def build_encoder(model: Model, image_size: Size, *, load: bool) -> MapEncoder:
    """Make the scenario's backbone into an encoder, or raise an InputError if it has no maps."""
    dilated = model.known_decoder == "deeplabv3"
    backbone = (_dilated if dilated else create_backbone)(model, image_size, load=load)
    if dilated and timm.models.model_entrypoint(model.timm_name).__module__ == ResNet.__module__:
        return ResNetEncoder(backbone, model.output_stride)
    if not hasattr(backbone, "forward_intermediates"):
        raise InputError(
            f"model.backbone: timm gives no feature maps of {model.timm_name}, which segmentation "
            "needs; choose another backbone"
        )
    return TimmEncoder(backbone)


def _dilated(model: Model, image_size: Size, *, load: bool) -> Any:
    """Dilate the last stages for DeepLabV3. A network that timm cannot dilate keeps its strides."""
    try:
        backbone = create_backbone(model, image_size, load=load, output_stride=model.output_stride)
    except (TypeError, AssertionError):  # These are timm's two ways to refuse the option.
        backbone = create_backbone(model, image_size, load=load)
    strides = [stage["reduction"] for stage in getattr(backbone, "feature_info", ())]
    if model.output_stride != Model().output_stride and model.output_stride not in strides[-1:]:
        raise InputError(f"model.output_stride: timm cannot dilate {model.timm_name}; remove it")
    return backbone
