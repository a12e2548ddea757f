"""A user's own module as the encoder of a network, in either task."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fedcss.core.errors import InputError
from fedcss.core.seeds import digest
from fedcss.core.sizes import Size, sides
from fedcss.device import autocast, global_seed
from fedcss.models.encoders import MapEncoder, T
from fedcss.models.network import Encoder
from fedcss.models.plugin import NetworkFactory
from fedcss.scenario.settings import Model

IMAGES = 2

_SHAPES: dict[tuple[type, str], list[torch.Size]] = {}
"""A network is made for every request, and is run only once to see what it returns."""


class OwnEncoder(Encoder):
    """Gives the module images from 0 to 1, and returns a list of what it returns."""

    rate_factor = 1
    layout = torch.contiguous_format  # The module may call `view`, which channels-last breaks.

    def __init__(self, model: Model, image_size: Size, *, load: bool) -> None:
        super().__init__()
        factory = model.network
        assert isinstance(factory, NetworkFactory)
        self.backbone = factory.create()
        if load and hasattr(self.backbone, "load_pretrained"):
            _load_pretrained(self.backbone)
        if (key := (type(factory), digest(factory, image_size))) not in _SHAPES:
            _SHAPES[key] = _output_shapes(factory, image_size)
        self.shapes = _SHAPES[key]

    def outputs(self, images: Tensor) -> list[Tensor]:
        return _listed(self.backbone((images / 255).contiguous()))

    def refusal(self, wanted: str) -> InputError:
        found = " and ".join(str(("images", *shape[1:])).replace("'", "") for shape in self.shapes)
        name = type(self.backbone).__name__
        return InputError(f"model.network: {name} returns {found}, but {wanted}")


class OwnMapEncoder(OwnEncoder, MapEncoder):
    """For segmentation. Unless a decoder follows, the last map goes straight to the classifier."""

    def __init__(self, model: Model, image_size: Size, *, load: bool) -> None:
        super().__init__(model, image_size, load=load)
        if any(len(shape) != 4 for shape in self.shapes):
            raise self.refusal("segmentation needs maps of (images, channels, rows, columns)")
        height, width = sides(image_size)
        if any(not _is_of_image(shape[2:], height, width) for shape in self.shapes):
            raise self.refusal(
                f"that is no reduced picture of {height} x {width} pixels; put the channels second"
            )
        self.channels = [shape[1] for shape in self.shapes]
        self.strides = [max(1, round(height / shape[2])) for shape in self.shapes]
        self.decoded = not model.decoder
        if model.decoder and self.strides != sorted(self.strides):
            raise self.refusal("model.decoder needs the maps in order from fine to coarse")

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.outputs(images)

    def distilled(self, maps: list[T]) -> list[T]:
        """The last map is the head's, unless a decoder follows or it is the only one."""
        return maps[:-1] if self.decoded and len(maps) > 1 else maps


class OwnPooledEncoder(OwnEncoder):
    """For classification. A map is averaged over its rows and columns."""

    def __init__(self, model: Model, image_size: Size, *, load: bool) -> None:
        super().__init__(model, image_size, load=load)
        if len(self.shapes[-1]) not in (2, 4):
            raise self.refusal("classification needs (images, features), or a map to average")
        self.width = self.shapes[-1][1]

    def forward(self, images: Tensor) -> Tensor:
        with autocast():
            features = self.outputs(images)[-1].float()
        return features.mean((2, 3)) if features.ndim == 4 else features


def _load_pretrained(module: Any) -> None:
    """Sites make the module without this call, so it may change nothing but the values."""

    def outline() -> set[tuple[str, torch.Size, bool]]:
        arrays = module.state_dict(keep_vars=True).items()
        return {(name, array.shape, array.requires_grad) for name, array in arrays}

    before = outline()
    module.load_pretrained()
    if changed := before ^ outline():
        raise InputError(
            f"model.network: load_pretrained adds, reshapes or freezes {min(changed)[0]}; "
            "do that in the constructor"
        )


def _listed(output: Any) -> list[Tensor]:
    return list(output) if isinstance(output, list | tuple) and output else [output]


def _is_of_image(grid: Sequence[int], height: int, width: int) -> bool:
    """Say whether rows and columns have roughly the image's proportions, and are no more."""
    rows, columns = grid
    alike = abs(rows / height - columns / width) <= 0.25 * rows / height + 1 / min(height, width)
    return rows <= height and columns <= width and alike


@torch.no_grad()
def _output_shapes(factory: NetworkFactory, image_size: Size) -> list[torch.Size]:
    """Run a module of its own, so that neither the real one nor any random draw is touched."""
    with global_seed(0):
        if not isinstance(module := factory.create(), nn.Module):
            raise InputError(f"model.network: create returns {type(module).__name__}, not a module")
        name = type(module).__name__
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise InputError(f"model.network: {name} has lazy layers; give them their input sizes")
        outputs = _listed(module.eval()(torch.zeros(IMAGES, 3, *sides(image_size))))
    for output in outputs:
        if not (isinstance(output, Tensor) and output.is_floating_point()):
            kind = output.dtype if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"model.network: {name} returns {kind}; return a tensor of features, or a list of "
                "such tensors"
            )
        if output.shape[:1] != (IMAGES,):
            raise InputError(
                f"model.network: {name} returns {tuple(output.shape)} for {IMAGES} images; "
                "the first axis must be the images"
            )
    return [output.shape for output in outputs]
