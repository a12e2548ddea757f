"""One level's networks for many images, run as a single grouped convolution.

Generator and critic have the same shape: five unpadded 3x3 convolutions, the first four followed by
batch normalisation and a leaky ReLU. A batch is one picture, so the statistics are that picture's
own and no group of channels ever sees another. A bias before a normalisation would cancel, so
there is none.
"""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.payloads import Arrays

LAYERS = 5
SLOPE = 0.2
EPSILON = 1e-5
ALIGNED = 8
"""Colours and scores are padded to this many channels, which the fast kernels need."""


def initial_weights(width: int, outputs: int, random: torch.Generator) -> Arrays:
    """One network's weights."""
    channels = [3, *[width] * (LAYERS - 1), outputs]
    weights = {"bias": torch.zeros(outputs)}
    for layer in range(LAYERS):
        shape = (channels[layer + 1], channels[layer], 3, 3)
        weights[f"kernel{layer}"] = 0.02 * torch.randn(shape, generator=random)
    for layer in range(LAYERS - 1):
        weights[f"gain{layer}"] = 1 + 0.02 * torch.randn(width, generator=random)
        weights[f"shift{layer}"] = torch.zeros(width)
    return weights


class Stack:
    """The networks whose weights are stacked along the first axis, ready to run in `dtype`.

    Pictures are (networks, channels, height, width): the n-th network gets the n-th picture.
    """

    def __init__(self, weights: Arrays, dtype: torch.dtype) -> None:
        self.bias = weights["bias"][..., None, None]
        self.count, self.outputs = weights["bias"].shape
        self.dtype = dtype
        kernels = [weights[f"kernel{layer}"] for layer in range(LAYERS)]
        kernels[0] = F.pad(kernels[0], (0, 0, 0, 0, 0, ALIGNED - 3))
        kernels[-1] = F.pad(kernels[-1], (0, 0, 0, 0, 0, 0, 0, ALIGNED - self.outputs))
        self.kernels = [
            kernel.flatten(0, 1).to(dtype, memory_format=torch.channels_last) for kernel in kernels
        ]
        self.norms = [
            (weights[f"gain{layer}"].flatten(), weights[f"shift{layer}"].flatten())
            for layer in range(LAYERS - 1)
        ]

    def __call__(self, pictures: Tensor) -> Tensor:
        last = self._activate(self._before_activations(pictures)[-1], LAYERS - 2)
        return self._unpack(self._convolve(last, LAYERS - 1), self.outputs) + self.bias

    def input_gradient(self, pictures: Tensor) -> Tensor:
        """The gradient of the summed output with respect to the pictures.

        It is written out as forward operations, so that a gradient penalty needs no double
        backward, which cannot be compiled.
        """
        before = self._before_activations(pictures)
        height, width = (side - 2 * LAYERS for side in pictures.shape[2:])
        gradient = self._pack(pictures.new_ones(self.count, self.outputs, height, width))
        for layer in reversed(range(LAYERS - 1)):
            gradient = F.conv_transpose2d(gradient, self.kernels[layer + 1], groups=self.count)
            gradient = _pointwise(_activate_backward, [gradient, before[layer]], self.norms[layer])
        return self._unpack(F.conv_transpose2d(gradient, self.kernels[0], groups=self.count), 3)

    def _before_activations(self, pictures: Tensor) -> list[Tensor]:
        maps = [self._convolve(self._pack(pictures), 0)]
        for layer in range(1, LAYERS - 1):
            maps.append(self._convolve(self._activate(maps[-1], layer - 1), layer))
        return maps

    def _convolve(self, maps: Tensor, layer: int) -> Tensor:
        return F.conv2d(maps, self.kernels[layer], groups=self.count)

    def _activate(self, maps: Tensor, layer: int) -> Tensor:
        return _pointwise(_activate, [maps], self.norms[layer])

    def _pack(self, pictures: Tensor) -> Tensor:
        """To a channels-last batch of one, with a group of channels for each network."""
        pixels = pictures.permute(2, 3, 0, 1).to(self.dtype, memory_format=torch.contiguous_format)
        padded = F.pad(pixels, (0, ALIGNED - pictures.shape[1]))
        return padded.flatten(2).unsqueeze(0).permute(0, 3, 1, 2)

    def _unpack(self, maps: Tensor, channels: int) -> Tensor:
        pixels = maps.permute(0, 2, 3, 1).squeeze(0).unflatten(2, (self.count, ALIGNED))
        return pixels[..., :channels].permute(2, 3, 0, 1).to(self.bias.dtype)


def _pointwise(
    function: Callable[..., Tensor], maps: list[Tensor], norm: tuple[Tensor, Tensor]
) -> Tensor:
    """Apply a function of (height, width, channels) arrays; on a GPU, as fused kernels."""
    run = _compiled(function) if maps[0].is_cuda else function
    result = run(*(one.permute(0, 2, 3, 1).squeeze(0) for one in maps), *norm)
    return result.unsqueeze(0).permute(0, 3, 1, 2)


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """One compilation serves every layer, level and bank size."""
    return torch.compile(function, dynamic=True)


def _mean(values: Tensor) -> Tensor:
    """Over rows and then columns: two wide reductions keep a GPU busier than one long one."""
    return values.mean(0).mean(0)


def _rows(channels: Tensor, like: Tensor) -> Tensor:
    """Broadcast in two steps, so that the backward pass also reduces in two."""
    return channels.expand(like.shape[1:])


def _activate(maps: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    normal = F.batch_norm(maps.flatten(0, 1), None, None, gain, shift, training=True, eps=EPSILON)
    return F.leaky_relu(normal, SLOPE).view_as(maps)


def _activate_backward(gradient: Tensor, maps: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    values = maps.to(gain.dtype)
    mean = _mean(values)
    scale = ((_mean(values.square()) - mean.square()).clamp_min(0) + EPSILON).rsqrt()
    slope = gain * scale
    normal = torch.addcmul(shift - mean * slope, values, slope).detach()
    incoming: Tensor
    incoming = torch.ops.aten.leaky_relu_backward(gradient.to(gain.dtype), normal, SLOPE, False)
    level = _mean(incoming)
    tilt = (_mean(incoming * values) - level * mean) * scale.square()
    offset = torch.addcmul(_rows(tilt * mean - level, maps), values, _rows(-tilt, maps))
    return ((incoming + offset) * _rows(slope, maps)).to(maps.dtype)


def refine(generator: Stack, coarse: Tensor, noise: Tensor | float) -> Tensor:
    """One level: add detail to the enlarged picture of the level below."""
    return coarse + generator(F.pad(coarse + noise, (LAYERS,) * 4)).tanh()


def gradient_penalty(critic: Stack, real: Tensor, fake: Tensor, mix: Tensor) -> Tensor:
    """WGAN-GP's penalty for each critic, with the norm taken over the colours of each pixel."""
    gradient = critic.input_gradient(torch.lerp(fake, real, mix))
    return 0.1 * (torch.linalg.vector_norm(gradient, dim=1) - 1).square().mean((1, 2))
