"""Replay from a SinGAN bank. Each finished level is cached, so an interrupted bank resumes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedcss.core.seeds import digest
from fedcss.core.version import code_digest
from fedcss.device import arithmetic, device, precision
from fedcss.replay.generator import ReplaySamples
from fedcss.replay.singan.bank import Bank, most_activations, resize
from fedcss.replay.singan.schedule import GanSchedule
from fedcss.store.arrays import arrays_digest
from fedcss.store.cache import cached


def generate(
    sources: Tensor, seeds: Sequence[int], draws: int, schedule: GanSchedule, start_level: int
) -> ReplaySamples:
    pictures = sources.to(device()) / 127.5 - 1
    bank = Bank(pictures, seeds, schedule, precision())
    inputs = arrays_digest({"pictures": pictures}), seeds, schedule, most_activations(device())
    key = digest(inputs, arithmetic(), code_digest(Bank.__module__))
    for level in range(len(bank.sizes)):
        bank = bank.with_level(cached("generators", f"{key}-{level}", bank.fit_next_level))
    samples = [resize(bank.sample(draw, start_level), sources.shape[2:]) for draw in range(draws)]
    generators = {
        f"level{number}.{name}": array
        for number, level in enumerate(bank.levels)
        for name, array in level.items()
        if not name.startswith("critic.")
    }
    return ReplaySamples(((torch.stack(samples) + 1) * 127.5).round().byte().cpu(), generators)
