"""What every trained network has: an encoder, and a classifier that grows by class name."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays
from fedcss.core.seeds import derive_seed
from fedcss.device import device, global_seed, seeded
from fedcss.models.lora import RATE_FACTOR, add_lora
from fedcss.scenario.settings import Model

CLASSIFIER = "classifier."
"""The names of the classes' rows begin with this."""


def row_name(label: str) -> str:
    """The array that holds a class's classifier weights, followed by its bias."""
    return f"{CLASSIFIER}{class_key(label)}"


def random_row(width: int, seed: int) -> Tensor:
    """Draw a new class's row, as torch draws the weights of a new layer."""
    return (2 * torch.rand(width + 1, generator=seeded(seed)) - 1) * width**-0.5


class Encoder(nn.Module):
    """The first part of a network. It takes images (images, 3, height, width) from 0 to 255."""

    backbone: Any
    """The timm network or the user's own module that does the work."""
    rate_factor: float = 0.2
    """How fast it should learn when pretrained, relative to the head."""
    layout: torch.memory_format = torch.channels_last
    """How the network's convolutions are laid out in memory."""
    fixed_norms: tuple[nn.Module, ...] = ()
    """The BatchNorm layers that were frozen when the network was made."""

    def fix_what_is_frozen(self) -> set[str]:
        """Name the backbone's arrays that training leaves alone, and stop its frozen norms.

        They are the frozen parameters, and all buffers but the statistics of a norm that trains.
        """
        backbone, place = self.backbone, "encoder.backbone"
        parameters = backbone.named_parameters(place, remove_duplicate=False)
        names = {name for name, array in parameters if not array.requires_grad}
        self.fixed_norms = tuple(filter(_is_frozen_norm, backbone.modules()))
        for prefix, layer in backbone.named_modules(prefix=place, remove_duplicate=False):
            if _is_frozen_norm(layer) or not hasattr(layer, "running_mean"):
                names.update(name for name, _ in layer.named_buffers(prefix, recurse=False))
        return names

    def train(self, mode: bool = True) -> Self:
        """Switch to training, except that a frozen BatchNorm keeps its statistics."""
        super().train(mode)
        for norm in self.fixed_norms:
            norm.eval()
        return self


class Network(nn.Module):
    """An encoder, a head, and a classifier that has one row of weights for each class's name.

    Its logits follow the order of `classes`. The weights under an adapter, and those that a
    user's module has frozen, are `fixed`: they are never trained or sent.
    """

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
        if model.adapter:
            add_lora(encoder.backbone, model.adapter)
            encoder.rate_factor = RATE_FACTOR
        self._fixed = encoder.fix_what_is_frozen() if model.adapter or model.network else set()

    @property
    def rows(self) -> Tensor:
        """The weights and the bias of each class, shaped (classes, width + 1)."""
        return torch.stack(list(self.classifier.values()))

    def with_weights(self, weights: Arrays) -> Self:
        """Take over the given arrays, move to the device, and switch to evaluation."""
        parameters = dict(self.named_parameters(remove_duplicate=False))
        self.load_state_dict({name: weights[name] for name in self.state_dict()}, assign=True)
        first_names: dict[Tensor, str] = {}
        for name, array in parameters.items():  # Assigning unties the layers that share a weight.
            if (first := first_names.setdefault(array, name)) != name:
                layer, _, attribute = name.rpartition(".")
                setattr(self.get_submodule(layer), attribute, self.get_parameter(first))
        self.to(device(), memory_format=self.encoder.layout)  # type: ignore[call-overload]
        return self.eval()

    def weights(self) -> Arrays:
        """Return the network's part of the global model: all of its arrays but the fixed ones."""
        arrays = self.state_dict(keep_vars=True).items()
        return _separate((name, array) for name, array in arrays if name not in self._fixed)

    def fixed(self) -> Arrays:
        """Return the arrays that no step changes, and that each site therefore makes for itself."""
        arrays = self.state_dict(keep_vars=True).items()
        return _separate((name, array) for name, array in arrays if name in self._fixed)

    def trained(self) -> Arrays:
        """The parameters and BatchNorm statistics that training changes."""
        parameters = self.named_parameters(remove_duplicate=False)
        arrays: Arrays = {name: array for name, array in parameters if array.requires_grad}
        for prefix, module in self.named_modules(remove_duplicate=False):
            buffers = module.named_buffers(prefix, recurse=False) if module.training else ()
            arrays |= {name: array for name, array in buffers if ".running_" in name}
        return _separate((name, array) for name, array in arrays.items() if name not in self._fixed)

    def outside_encoder(self) -> list[nn.Module]:
        """The head, the classifier, and whatever a strategy has added beside them."""
        modules = [module for module in self.children() if module is not self.encoder]
        return [*modules, nn.ParameterList(self.parameters(recurse=False))]


def _is_frozen_norm(layer: nn.Module) -> bool:
    gain = getattr(layer, "weight", None) if hasattr(layer, "running_mean") else None
    return gain is not None and not gain.requires_grad


def _separate(named: Iterable[tuple[str, Tensor]]) -> Arrays:
    """A layer that is used twice has two names, and a file needs an array for each."""
    arrays, seen = {}, set[int]()
    for name, array in named:
        arrays[name] = array.detach().clone() if id(array) in seen else array.detach()
        seen.add(id(array))
    return arrays


N = TypeVar("N", bound=nn.Module)


def first_network(build: Callable[[], N], seed: int) -> N:
    """Build the network that a run starts from. Its random weights follow from the run's seed."""
    with global_seed(derive_seed(seed, "network")):
        return build()


class _SkipInitialisation(TorchFunctionMode):
    """Skips the drawing of parameters, which is nearly all the time that building takes."""

    DRAWING = ("uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.endswith(self.DRAWING):
            array = args[0] if args else kwargs["tensor"]
            if isinstance(array, nn.Parameter):
                return array
        return func(*args, **kwargs or {})


def uninitialised(build: Callable[[], N]) -> N:
    """A network whose parameters are yet to be loaded.

    All else is built as usual, since tables such as a transformer's relative positions are not
    among the stored weights.
    """
    with global_seed(0), _SkipInitialisation():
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
