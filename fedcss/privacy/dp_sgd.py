"""DP-SGD with Opacus's optimiser, one unit at a time.

A unit's images and all the replay generated from them make one gradient, which is then clipped.
So any loss may be used, even one that couples the examples of a batch.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from opacus.optimizers import DPOptimizer
from torch import Tensor

from fedcss.privacy.noise import Mechanism, noisy


class _KeyedOptimizer(DPOptimizer):  # type: ignore[misc]
    stream: np.random.Generator

    def add_noise(self) -> None:
        for array in self.params:
            std = self.noise_multiplier * self.max_grad_norm
            array.grad = noisy(array.summed_grad, std, self.stream).view_as(array)
            array.grad = torch.empty_like(array).copy_(array.grad)  # In the array's own layout.


class PrivateDescent:
    """Computes one DP-SGD gradient: it clips each unit's gradient, sums them, and adds noise.

    The sum is divided by the public `batch_size`, and not by the number of units that were drawn.
    """

    def __init__(
        self,
        mechanism: Mechanism,
        stream: np.random.Generator,
        loss_of: Callable[[Tensor], Tensor],
        batch_size: int,
    ) -> None:
        self.mechanism, self.stream = mechanism, stream
        self.loss_of, self.batch_size = loss_of, batch_size

    def draw(self, units: Sequence[Tensor], updates: int) -> list[list[Tensor]]:
        """Poisson sampling, as the accountant assumes. An update may get no unit at all."""
        chosen = self.stream.random((updates, len(units))) < self.mechanism.dp.sample_rate
        return [[units[at] for at in np.flatnonzero(row).tolist()] for row in chosen]

    def __call__(self, optimizer: torch.optim.Optimizer, units: Sequence[Tensor]) -> None:
        private = _KeyedOptimizer(
            optimizer,
            noise_multiplier=self.mechanism.noise_multiplier,
            max_grad_norm=self.mechanism.dp.clip,
            expected_batch_size=self.batch_size,
        )
        private.stream, arrays = self.stream, private.params
        for array in arrays:
            array.summed_grad = torch.zeros_like(array)
        for unit in units:
            gradients = torch.autograd.grad(self.loss_of(unit), arrays, materialize_grads=True)
            for array, gradient in zip(arrays, gradients, strict=True):
                array.grad_sample = gradient[None]
            private.clip_and_accumulate()
        private.add_noise()
        for array in arrays:
            array.grad /= self.batch_size
