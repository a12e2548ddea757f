"""The one training loop."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import torch
from torch import nn

from fedcss.scenario.settings import Training

DECAY_POWER = 0.9

B = TypeVar("B")
Descend = Callable[[torch.optim.Optimizer, B], None]
"""Sets the gradients of the optimiser's parameters for one batch."""


def train_round(
    rate_factors: Mapping[nn.Module, float],
    descend: Descend[B],
    batches: Sequence[B],
    training: Training,
    round_index: int,
    proximal_mu: float = 0,
) -> None:
    """Update the given modules once for each batch.

    The rate decays over all the rounds of a step; the optimiser's state does not outlast the round.
    `proximal_mu` weighs FedProx's penalty on the distance from the weights at the round's start.
    """
    groups = [
        {"params": arrays, "peak": training.learning_rate * factor}
        for module, factor in rate_factors.items()
        if (arrays := [array for array in module.train().parameters() if array.requires_grad])
    ]
    optimizer = _optimizer(groups, training)
    trained = [array for group in optimizer.param_groups for array in group["params"]]
    anchors = [(array, array.detach().clone()) for array in trained] if proximal_mu else []
    for update, batch in enumerate(batches):
        progress = (round_index + update / len(batches)) / training.rounds
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * _decay(progress, training.milestones)
        optimizer.zero_grad()
        descend(optimizer, batch)
        for array, anchor in anchors:
            if array.grad is not None:
                array.grad.add_(array.detach() - anchor, alpha=proximal_mu)
        optimizer.step()


def _decay(progress: float, milestones: Sequence[float]) -> float:
    if milestones:
        return 0.1 ** sum(progress >= milestone for milestone in milestones)
    return (1 - progress) ** DECAY_POWER


def _optimizer(groups: Iterable[Mapping[str, object]], training: Training) -> torch.optim.Optimizer:
    decay, listed = training.weight_decay, [dict(group) for group in groups]
    if training.optimizer == "sgd":
        return torch.optim.SGD(listed, momentum=0.9, nesterov=True, weight_decay=decay, fused=True)
    return torch.optim.AdamW(listed, weight_decay=decay, fused=True)
