"""RCIL's twin branches: one keeps what was learnt, and the other goes on learning."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torchvision.models.segmentation.deeplabv3 import ASPP

from fedcss.core.payloads import Arrays, prefixed, under

EPSILON = 1e-5


class Twin(nn.Module):
    """A convolution with its BatchNorm, twice. Training mixes them at random for each channel."""

    def __init__(self, convolution: nn.Module, norm: nn.Module) -> None:
        super().__init__()
        self.keeper = nn.Sequential(convolution, norm)
        self.learner = copy.deepcopy(self.keeper)
        self.random: torch.Generator | None = None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.keeper.train(mode and next(self.keeper.parameters()).requires_grad)
        return self

    def forward(self, maps: Tensor) -> Tensor:
        kept, learnt = self.keeper(maps), self.learner(maps)
        if not self.training:
            return (kept + learnt) / 2
        shares = torch.randint(3, (kept.shape[1], 1, 1), generator=self.random) / 2
        return torch.lerp(learnt, kept, shares.to(kept, non_blocking=True))


def add_twins(network: nn.Module) -> None:
    """Double the 3x3 convolution of each ResNet block, and the spatial branches of DeepLabV3.

    Only there is the branch known to be a convolution and its norm, which can be merged. Layers
    that are fixed under an adapter get no twin.
    """
    for parent, convolution, norm in list(_places(network)):
        layer = getattr(parent, norm)
        if isinstance(layer, nn.BatchNorm2d) and layer.weight.requires_grad:
            setattr(parent, convolution, Twin(getattr(parent, convolution), getattr(parent, norm)))
            setattr(parent, norm, nn.Identity())


def _places(network: nn.Module) -> Iterator[tuple[Any, str, str]]:
    for module in network.modules():
        if isinstance(module, ASPP):
            yield from ((branch, "0", "1") for branch in module.convs[:4])
        elif isinstance(module, BasicBlock | Bottleneck):
            yield module, "conv2", "bn2"


def start_twins(network: nn.Module, random: torch.Generator, *, merged: bool) -> None:
    """Give the twins a round's generator, and freeze their keepers once they are `merged`."""
    for twin in (module for module in network.modules() if isinstance(module, Twin)):
        twin.random = random
        if merged:
            twin.keeper.requires_grad_(False)


def merge_twins(model: Arrays) -> Arrays:
    """Each keeper becomes the mean of the two branches, under a norm that only adds its bias."""
    merged = dict(model)
    for twin in (
        name.removesuffix("keeper.0.weight") for name in model if name.endswith(".keeper.0.weight")
    ):
        (kernel, bias), (other_kernel, other_bias) = (
            _as_convolution(under(f"{twin}{branch}.", model)) for branch in ("keeper", "learner")
        )
        keeper = {
            "0.weight": (kernel + other_kernel) / 2,
            "1.bias": (bias + other_bias) / 2,
            "1.weight": torch.ones_like(bias),
            "1.running_mean": torch.zeros_like(bias),
            "1.running_var": torch.full_like(bias, 1 - EPSILON),
        }
        merged |= prefixed(f"{twin}keeper.", keeper)
    return merged


def _as_convolution(branch: Arrays) -> tuple[Tensor, Tensor]:
    gain = branch["1.weight"] / (branch["1.running_var"] + EPSILON).sqrt()
    bias = branch["1.bias"] - gain * branch["1.running_mean"]
    return gain[:, None, None, None] * branch["0.weight"], bias
