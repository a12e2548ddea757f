"""LoRA (Hu et al., ICLR 2022): frozen weights, to some of which a product of low rank is added."""

import math
import re
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from fedcss.core.errors import InputError
from fedcss.scenario.settings import Adapter

MOST_SHOWN = 12
RATE_FACTOR = 0.3
"""How fast an adapter on pretrained weights learns, relative to the head."""


class LowRank(nn.Module):
    """Adds `up @ down` to a weight. It starts at zero, so training starts from the weight itself.

    It acts on the weight and not on the layer's output, since many attention blocks read their
    layers' weights without calling the layers.
    """

    def __init__(self, weight: Tensor, adapter: Adapter) -> None:
        super().__init__()
        outputs, inputs = weight.flatten(1).shape
        rank = min(adapter.rank, outputs, inputs)
        self.scale = (adapter.alpha or adapter.rank) / adapter.rank
        self.down = nn.Parameter(torch.empty(rank, inputs))
        self.up = nn.Parameter(torch.zeros(outputs, rank))
        nn.init.kaiming_uniform_(self.down, math.sqrt(5))

    def forward(self, weight: Tensor) -> Tensor:
        return weight.add((self.up @ self.down).view_as(weight), alpha=self.scale)


def add_lora(backbone: nn.Module, adapter: Adapter) -> None:
    """Freeze a network, and adapt the layers that the scenario names, or else the usual ones."""
    backbone.requires_grad_(False)
    weights = {
        name: (layer, attribute)
        for name, layer in backbone.named_modules()
        if (attribute := _adaptable_weight(layer))
    }
    if not weights:
        raise InputError("model.adapter: the network has no linear layer or convolution to adapt")
    for name in _named(list(weights), adapter) or _in_attention(backbone, list(weights)) or weights:
        layer, attribute = weights[name]
        change = LowRank(getattr(layer, attribute), adapter)
        register_parametrization(layer, attribute, change, unsafe=True)


def _adaptable_weight(layer: nn.Module) -> str | None:
    """A grouped convolution, such as a depthwise one, has too few weights to gain from it."""
    if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1):
        return "weight"
    packed = isinstance(layer, nn.MultiheadAttention) and layer.in_proj_weight is not None
    return "in_proj_weight" if packed else None


def _named(names: list[str], adapter: Adapter) -> list[str]:
    def matches(name: str, pattern: str) -> bool:
        return fnmatchcase(f".{name}", f"*.{pattern}")

    for pattern in adapter.layers:
        if not any(matches(name, pattern) for name in names):
            kinds = list(dict.fromkeys(re.sub(r"\b\d+\b", "*", name) for name in names))
            raise InputError(
                f"model.adapter.layers: '{pattern}' names no linear layer or convolution; "
                f"the network has {', '.join(kinds[-MOST_SHOWN:])}"
            )
    return [name for name in names if any(matches(name, one) for one in adapter.layers)]


def _in_attention(backbone: nn.Module, names: list[str]) -> list[str]:
    """Find the layers within a transformer's attention blocks, which are called `attn` or alike."""
    blocks = tuple(
        f"{name}."
        for name, block in backbone.named_modules()
        if name.endswith(("attn", "attention")) or isinstance(block, nn.MultiheadAttention)
    )
    linear = nn.Linear, nn.MultiheadAttention
    inside = [name for name in names if f"{name}.".startswith(blocks)]
    return inside if any(isinstance(backbone.get_submodule(one), linear) for one in inside) else []
