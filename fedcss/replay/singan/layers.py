"""The two layers of a bank, arranged for speed. Maps are channels-last batches of one."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SLOPE = 0.2
EPSILON = 1e-5
BLOCK = 32


def convolve(maps: Tensor, kernel: Tensor, groups: int, *, transposed: bool = False) -> Tensor:
    """An unpadded grouped 3x3 convolution, or its transpose."""
    return _Convolution.apply(maps, kernel, groups, transposed)


def _convolve(maps: Tensor, kernel: Tensor, groups: int, transposed: bool) -> Tensor:
    """Either kind of convolution can do the other's work, with the kernel turned and padding."""
    engine = _runs_transposed(kernel, transposed)
    if engine != transposed:
        kernel = kernel.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
        kernel = kernel.contiguous(memory_format=torch.channels_last)
    run = torch.conv_transpose2d if engine else torch.conv2d
    return run(maps, kernel, padding=2 * (engine != transposed), groups=groups)


def _runs_transposed(kernel: Tensor, transposed: bool) -> bool:
    """At these widths cuDNN runs one kind group by group, which takes three times as long.

    On a CPU the plain kind is the quicker.
    """
    return kernel.is_cuda and {64: True, 128: False}.get(kernel.shape[1], transposed)


class _Convolution(torch.autograd.Function):
    """Routes the backward pass through `_convolve` as well."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, kernel: Tensor, groups: int, transposed: bool) -> Tensor:
        ctx.save_for_backward(maps, kernel)
        ctx.groups, ctx.transposed = groups, transposed
        return _convolve(maps, kernel, groups, transposed)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, kernel = ctx.saved_tensors
        to_maps = to_kernel = None
        if ctx.needs_input_grad[0]:
            to_maps = _convolve(gradient, kernel, ctx.groups, not ctx.transposed)
        if ctx.needs_input_grad[1]:
            small, large = (maps, gradient) if ctx.transposed else (gradient, maps)
            geometry = ([1, 1], [0, 0], [1, 1], False, [0, 0], ctx.groups)
            _, to_kernel, _ = torch.ops.aten.convolution_backward(
                small, large, kernel, None, *geometry, [False, True, False]
            )
        return to_maps, to_kernel, None, None


def activate(maps: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """Batch normalisation by the maps' own statistics, and then a leaky ReLU."""
    if _fused(maps):
        return _by_pixel(spelled_out_activate, [maps], gain, shift)
    normal = F.batch_norm(maps, None, None, gain, shift, training=True, eps=EPSILON)
    return F.leaky_relu(normal, SLOPE)


def activate_backward(gradient: Tensor, maps: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """The gradient that `activate` passes to its maps, as operations that can be differentiated."""
    return _by_pixel(_activate_backward, [gradient, maps], gain, shift)


def _fused(maps: Tensor) -> bool:
    return maps.is_cuda


def _by_pixel(function: Callable[..., Tensor], maps: list[Tensor], *norm: Tensor) -> Tensor:
    """Apply a function of (height, width, blocks, channels of a block) arrays.

    For a GPU it is compiled once, for any number of pixels and blocks. The block is fixed, as the
    compiler uses wide loads only if it can tell that they are aligned.
    """
    blocks = (-1, math.gcd(BLOCK, maps[0].shape[1]))
    pixels = [one.permute(0, 2, 3, 1).squeeze(0).unflatten(2, blocks) for one in maps]
    arguments = [*pixels, *(values.view(blocks).clone() for values in norm)]
    if _fused(maps[0]):
        function = _compiled(function)
        for argument in arguments:
            torch._dynamo.mark_static(argument, argument.dim() - 1)
    return function(*arguments).flatten(2).unsqueeze(0).permute(0, 3, 1, 2)


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, dynamic=True)


def spelled_out_activate(pixels: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """Compiled, this is twice as fast as the stock layers compiled."""
    values = pixels.to(gain.dtype)
    mean, scale = _statistics(values)
    slope = gain * scale
    normal = values * _rows(slope, values) + _rows(shift - mean * slope, values)
    return F.leaky_relu(normal, SLOPE).to(pixels.dtype)


def _activate_backward(gradient: Tensor, pixels: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    values, incoming = pixels.to(gain.dtype), gradient.to(gain.dtype)
    mean, scale = _statistics(values)
    slope = gain * scale
    normal = torch.addcmul(shift - mean * slope, values, slope).detach()
    incoming = torch.ops.aten.leaky_relu_backward(incoming, normal, SLOPE, False)
    level = _mean(incoming)
    tilt = (_mean(incoming * values) - level * mean) * scale.square()
    offset = torch.addcmul(_rows(tilt * mean - level, values), values, _rows(-tilt, values))
    return ((incoming + offset) * _rows(slope, values)).to(pixels.dtype)


def _statistics(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean, and one over its standard deviation."""
    mean = _mean(pixels)
    return mean, ((_mean(pixels.square()) - mean.square()).clamp_min(0) + EPSILON).rsqrt()


def _mean(pixels: Tensor) -> Tensor:
    """Over rows and then columns: two wide reductions keep a GPU busier than one long one."""
    return pixels.sum(0).sum(0) / (pixels.shape[0] * pixels.shape[1])


def _rows(channels: Tensor, pixels: Tensor) -> Tensor:
    """Broadcast in two steps, so that the backward pass also reduces in two."""
    return channels.expand(pixels.shape[1:])
