"""What every trained network has: an encoder, and a classifier that grows by class name."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays
from fedcss.learning.device import device, seeded
from fedcss.scenario.settings import Model

INFERENCE_BATCH = 8


def row_name(label: str) -> str:
    """The array that holds a class's classifier weights, followed by its bias."""
    return f"classifier.{class_key(label)}"


def random_row(width: int, seed: int) -> Tensor:
    """Drawn as torch draws a new layer."""
    return (2 * torch.rand(width + 1, generator=seeded(seed)) - 1) * width**-0.5


class Network(nn.Module):
    """Its logits follow the order of `classes`; its weights are stored by class name."""

    def __init__(
        self, model: Model, encoder: Any, head: nn.Module, width: int, classes: Sequence[str]
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.width = width
        self.classifier = nn.ParameterDict()
        for name in classes:
            self.classifier[class_key(name)] = nn.Parameter(torch.empty(width + 1))
        if model.group_norm:
            _use_group_norm(self if model.group_norm == "all" else head)

    @property
    def rows(self) -> Tensor:
        """(classes, width + 1)"""
        return torch.stack(list(self.classifier.values()))

    def holding(self, weights: Arrays) -> Self:
        """Take over the given arrays, move to the device, and switch to evaluation."""
        self.load_state_dict({name: weights[name] for name in self.state_dict()}, assign=True)
        self.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self.eval()

    def trained(self) -> Arrays:
        """The parameters and BatchNorm statistics that training changes."""
        arrays = {name: a.detach() for name, a in self.named_parameters() if a.requires_grad}
        for prefix, module in self.named_modules():
            buffers = module.named_buffers(prefix, recurse=False) if module.training else ()
            arrays |= {name: array for name, array in buffers if ".running_" in name}
        return arrays


N = TypeVar("N", bound=nn.Module)


class _Undrawn(TorchFunctionMode):
    """Skips what draws initial weights, which torch would go through in Python for hollow ones."""

    DRAWING = ("uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.endswith(self.DRAWING):
            array = args[0] if args else kwargs["tensor"]
            if array.is_meta:
                return array
        return func(*args, **kwargs or {})


def hollow(build: Callable[[], N]) -> N:
    """A network whose arrays have shapes but no memory, which takes no time to make."""
    with torch.device("meta"), _Undrawn():
        return build()


def _use_group_norm(module: nn.Module) -> None:
    """Opacus's rule for the number of groups. The gains and shifts are kept."""
    for name, child in module.named_children():
        if isinstance(child, nn.BatchNorm2d):
            norm = nn.GroupNorm(math.gcd(32, child.num_features // 2), child.num_features)
            norm.weight, norm.bias = child.weight, child.bias
            fused = [getattr(child, "act", nn.Identity())]  # timm may fuse an activation in.
            setattr(module, name, nn.Sequential(norm, *fused))
        else:
            _use_group_norm(child)


class Applied(nn.Module):
    """A network followed by a function of its output and its input."""

    def __init__(self, network: nn.Module, finish: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.network = network
        self.finish = finish

    def forward(self, images: Tensor) -> Tensor:
        return self.finish(self.network(images), images)
