"""The one training loop."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

from fedcss.scenario.settings import Training

DECAY_POWER = 0.9


def train_round(
    rate_factors: Mapping[nn.Module, float],
    loss_of: Callable[[Tensor], Tensor],
    batches: Sequence[Tensor],
    training: Training,
    round_index: int,
) -> None:
    """Update the given modules once for each batch of indices.

    The rate decays polynomially over all the rounds of a step; the optimiser's state does not
    outlast the round.
    """
    groups = [
        {"params": list(module.train().parameters()), "peak": training.learning_rate * factor}
        for module, factor in rate_factors.items()
    ]
    optimizer = _optimizer(groups, training)
    for update, batch in enumerate(batches):
        progress = (round_index + update / len(batches)) / training.rounds
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * (1 - progress) ** DECAY_POWER
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()


def _optimizer(groups: Iterable[dict[str, object]], training: Training) -> torch.optim.Optimizer:
    decay = training.weight_decay
    if training.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=decay, fused=True)
    return torch.optim.AdamW(groups, weight_decay=decay, fused=True)
