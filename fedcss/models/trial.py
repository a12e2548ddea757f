"""Trying a network on images that have a shape but no values, which takes about a second."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode

from fedcss.core.errors import InputError
from fedcss.core.sizes import Size, in_words, sides
from fedcss.device import global_seed, seeded, single_precision
from fedcss.models.backbones import create_backbone, timm_configuration
from fedcss.models.checkpoints import MisfitError, fitted
from fedcss.models.extractors import Extractor, PatchExtractor
from fedcss.models.network import Network, first_network, uninitialised
from fedcss.scenario.settings import Model, Named

IMAGES = 2
"""The fewest that BatchNorm can train on."""


def try_network(build: Callable[[], nn.Module], model: Model, size: Size, *, train: bool) -> int:
    """The values that training keeps for each image. Raises an InputError if the network fails."""
    try:
        with global_seed(0), single_precision():
            with suppress(Exception):  # Some networks look at values, so real ones have the say.
                network = _ready(build, train)
                with FakeTensorMode(allow_non_fake_inputs=True):
                    return _kept_values(network, size)
            return _kept_values(_ready(build, train), size)
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        if model.network:
            failure = f"{model.network.name} fails{_line_in(model.network, error)}"
            raise InputError(
                f"model.network: {failure} on images of {in_words(size)} ({cause})"
            ) from None
        native = timm_configuration(model).input_size[-1]
        advice = "choose another backbone"
        if size != native:
            advice = f"try its own data.image_size, {native}, or another backbone"
        failure = f"{model.timm_name} fails here on images of {in_words(size)}"
        raise InputError(f"model.backbone: {failure} ({cause}); {advice}") from None


@torch.no_grad()
def try_own_module(build: Callable[[], Network], size: Size, classes: int) -> None:
    """Raise an InputError for a user's module that runs, but would give poor or random scores."""
    network = first_network(build, 0).eval()
    name = type(network.encoder.backbone).__name__
    if network.width == 1 and classes > 2:
        raise InputError(
            f"model.network: {name} returns one feature, which cannot tell {classes} classes "
            "apart; leave out its last layer, or give that layer more outputs, such as 32"
        )
    with global_seed(0), single_precision():
        images = 255 * torch.rand(IMAGES, 3, *sides(size))
        answers = network.encoder(images), network.encoder(images)
    try:
        torch.testing.assert_close(*answers, equal_nan=True)
    except AssertionError:
        raise InputError(
            f"model.network: {name} answers differently each time in evaluation, so no score would "
            "repeat; draw only if self.training, as in F.dropout(x, training=self.training)"
        ) from None


@torch.no_grad()
def try_forgetting(build: Callable[[], Network], size: Size, *, train: bool) -> None:
    """Raise an InputError if images leave a trace in a user's module. DP-SGD would not clip it."""

    def after(seed: int) -> dict[str, Tensor]:
        encoder = first_network(build, 0).encoder.train(train)
        with global_seed(0), single_precision():
            encoder(255 * torch.rand(IMAGES, 3, *sides(size), generator=seeded(seed)))
        return dict([*encoder.backbone.named_parameters(), *encoder.backbone.named_buffers()])

    first, second = after(0), after(1)
    if traces := [name for name, array in first.items() if not array.equal(second[name])]:
        raise InputError(
            f"privacy.dp: model.network writes something of its images to {traces[0]}, so one "
            "patient could change the gradients of others; keep nothing between calls of forward"
        )


def _line_in(network: Named, error: Exception) -> str:
    """Find the last line of the user's own module that an error has passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    module = type(network).__module__
    lines = [line for frame, line in frames if frame.f_globals["__name__"] == module]
    return f" at line {lines[-1]}" if lines else ""


@lru_cache
def try_extractor(model: Model, size: Size, *, patches: bool) -> None:
    """Raise an InputError unless the backbone can describe an image, or each patch of it."""
    random = model.model_copy(
        update={"backbone": model.timm_name, "architecture": None, "pretrained": False}
    )
    kind = PatchExtractor if patches else Extractor
    try_network(lambda: kind(random, size), model, size, train=False)


@lru_cache
def try_weights(model: Model, size: Size, content: str | None) -> None:
    """Raise an InputError unless the pretrained weights fit the network at this image size.

    A file, whose digest is `content`, is read. Weights that are given by name are not downloaded.
    """
    configuration = timm_configuration(model)
    native = configuration.input_size[-1]
    if model.file:
        uninitialised(lambda: create_backbone(model, size, load=True))
    elif model.pretrained and configuration.fixed_input_size and size != native:
        published = uninitialised(lambda: create_backbone(model, native, load=False))
        network = uninitialised(lambda: create_backbone(model, size, load=False))
        try:
            fitted(network, published.state_dict())
        except MisfitError as error:
            raise InputError(
                f"data.image_size: timm cannot adapt the weights of {model.timm_name} to "
                f"{in_words(size)} ({error}); set it to {native}"
            ) from None


def _ready(build: Callable[[], nn.Module], train: bool) -> nn.Module:
    network = uninitialised(build).train(train)
    if not train:
        network.requires_grad_(False)
    layout = network.encoder.layout if isinstance(network, Network) else torch.channels_last
    return network.to(memory_format=layout)


def _kept_values(network: nn.Module, size: Size) -> int:
    kept: dict[int, Tensor] = {}

    def note(array: Tensor) -> None:
        whole = array if array._base is None else array._base
        if not whole.is_leaf:
            kept[id(whole)] = whole

    with torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: nothing):
        network(torch.zeros(IMAGES, 3, *sides(size)))
    return sum(array.numel() for array in kept.values()) // IMAGES
