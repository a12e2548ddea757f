"""One level's networks for many images, run as a single grouped convolution.

Generator and critic have the same shape: five unpadded 3x3 convolutions, the first four followed by
batch normalisation and a leaky ReLU. A batch is one picture, so the statistics are that picture's
own and no group of channels ever sees another. A bias before a normalisation would cancel, so
there is none.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.payloads import Arrays
from fedcss.replay.singan.layers import activate, activate_backward, convolve

LAYERS = 5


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
        # Colours and scores are padded with blank channels, to where the fast kernels start:
        # cuDNN runs groups in one launch only if they have as many outputs as inputs.
        self.padded = weights["gain0"].shape[1] if self.bias.is_cuda else 8
        kernels = [weights[f"kernel{layer}"] for layer in range(LAYERS)]
        kernels[0] = F.pad(kernels[0], (0, 0, 0, 0, 0, self.padded - 3))
        kernels[-1] = F.pad(kernels[-1], (0, 0, 0, 0, 0, 0, 0, self.padded - self.outputs))
        self.kernels = [
            kernel.flatten(0, 1).to(dtype, memory_format=torch.channels_last) for kernel in kernels
        ]
        self.norms = [
            [weights[f"{name}{layer}"].flatten() for name in ("gain", "shift")]
            for layer in range(LAYERS - 1)
        ]

    def __call__(self, pictures: Tensor) -> Tensor:
        last = activate(self._before_activations(pictures)[-1], *self.norms[-1])
        return self._unpack(convolve(last, self.kernels[-1], self.count), self.outputs) + self.bias

    def freeze(self) -> "Stack":
        """Skip the kernels' gradients, which cost a third of a backward pass."""
        self.kernels = [kernel.detach() for kernel in self.kernels]
        return self

    def input_gradient(self, pictures: Tensor) -> Tensor:
        """The gradient of the summed output with respect to the pictures.

        It is written out as forward operations, so that a gradient penalty needs no double
        backward, which cannot be compiled.
        """
        before = self._before_activations(pictures)
        height, width = (side - 2 * LAYERS for side in pictures.shape[2:])
        gradient = self._pack(pictures.new_ones(self.count, self.outputs, height, width))
        for layer in reversed(range(LAYERS)):
            gradient = convolve(gradient, self.kernels[layer], self.count, transposed=True)
            if layer:
                gradient = activate_backward(gradient, before[layer - 1], *self.norms[layer - 1])
        return self._unpack(gradient, 3)

    def _before_activations(self, pictures: Tensor) -> list[Tensor]:
        maps = [convolve(self._pack(pictures), self.kernels[0], self.count)]
        for kernel, norm in zip(self.kernels[1:-1], self.norms, strict=False):
            maps.append(convolve(activate(maps[-1], *norm), kernel, self.count))
        return maps

    def _pack(self, pictures: Tensor) -> Tensor:
        """To a channels-last batch of one, with a group of channels for each network."""
        pixels = pictures.permute(2, 3, 0, 1).to(self.dtype, memory_format=torch.contiguous_format)
        padded = F.pad(pixels, (0, self.padded - pictures.shape[1]))
        return padded.flatten(2).unsqueeze(0).permute(0, 3, 1, 2)

    def _unpack(self, maps: Tensor, channels: int) -> Tensor:
        pixels = maps.permute(0, 2, 3, 1).squeeze(0).unflatten(2, (self.count, self.padded))
        return pixels[..., :channels].permute(2, 3, 0, 1).to(self.bias.dtype)


def refine(generator: Stack, coarse: Tensor, noise: Tensor | float) -> Tensor:
    """One level: add detail to the enlarged picture of the level below."""
    return coarse + generator(F.pad(coarse + noise, (LAYERS,) * 4)).tanh()


def gradient_penalty(critic: Stack, real: Tensor, fake: Tensor, mix: Tensor) -> Tensor:
    """WGAN-GP's penalty for each critic, with the norm taken over the colours of each pixel."""
    gradient = critic.input_gradient(torch.lerp(fake, real, mix))
    return 0.1 * (torch.linalg.vector_norm(gradient, dim=1) - 1).square().mean((1, 2))
