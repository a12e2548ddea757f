"""Which examples meet in a batch: mini-batch pseudo-replay (MB-PR)."""

import math

import torch
from torch import Tensor

from fedcss.scenario.settings import DEFAULT_UPDATES, Training


def replay_places(current: int, replayed: int, batch_size: int, share: float | None) -> int:
    """How much of every batch is replay. By default, its share of all the examples."""
    if not (current and replayed):
        return batch_size if replayed else 0
    share = replayed / (current + replayed) if share is None else share
    return min(batch_size - 1, max(1, round(batch_size * share)))


def draw_batches(
    current: int, replayed: int, training: Training, share: float | None, random: torch.Generator
) -> Tensor:
    """Indices (updates, batch size) for one round; the replay is numbered after the current ones.

    Both sets cycle, so a batch is always full, however few examples a site has.
    """
    from_replay = replay_places(current, replayed, training.batch_size, share)
    from_current = training.batch_size - from_replay
    updates = training.updates or DEFAULT_UPDATES
    if training.epochs:
        updates = math.ceil(training.epochs * (current or replayed) / (from_current or from_replay))
    return torch.cat(
        [
            _cycle(current, updates, from_current, random),
            _cycle(replayed, updates, from_replay, random) + current,
        ],
        dim=1,
    )


def _cycle(count: int, rows: int, columns: int, random: torch.Generator) -> Tensor:
    passes = math.ceil(rows * columns / max(count, 1))
    order = torch.rand(passes, count, generator=random).argsort(dim=1, stable=True)
    return order.flatten()[: rows * columns].view(rows, columns)
