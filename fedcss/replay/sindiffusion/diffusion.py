"""SinDiffusion (Wang et al., 2022): a diffusion model of one picture, with a narrow view."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from fedcss.device import autocast

TIMES = 1000
SIGNAL = (1 - torch.linspace(1e-4, 0.02, TIMES, dtype=torch.float64)).cumprod(0).float()
"""The share of a picture's variance that is left at each time."""


class Block(nn.Module):
    """A residual block whose norm is scaled and shifted by the time."""

    def __init__(self, before: int, after: int, clock: int) -> None:
        super().__init__()
        self.first = nn.Sequential(_norm(before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1))
        self.norm, self.timing = _norm(after), nn.Linear(clock, 2 * after)
        self.second = nn.Sequential(nn.SiLU(), _silent(nn.Conv2d(after, after, 3, padding=1)))
        self.skip = nn.Conv2d(before, after, 1) if before != after else nn.Identity()

    def forward(self, maps: Tensor, clock: Tensor) -> Tensor:
        scale, shift = self.timing(clock)[..., None, None].chunk(2, 1)
        return self.skip(maps) + self.second(self.norm(self.first(maps)) * (1 + scale) + shift)


class Denoiser(nn.Module):
    """A U-Net of three levels, with no middle block and no attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, clock = width, 4 * width
        widths = (width, width, 2 * width, 4 * width)
        self.clock = nn.Sequential(
            nn.Linear(width, clock), nn.SiLU(), nn.Linear(clock, clock), nn.SiLU()
        )
        self.stem = nn.Conv2d(3, width, 3, padding=1)
        self.down = nn.ModuleList(Block(*pair, clock) for pair in pairwise(widths))
        self.up = nn.ModuleList()
        channels = widths[-1]
        for entered, left in reversed(list(pairwise(widths))):
            self.up.extend(
                [Block(channels + left, left, clock), Block(left + entered, left, clock)]
            )
            channels = left
        self.out = nn.Sequential(
            _norm(width), nn.SiLU(), _silent(nn.Conv2d(width, 3, 3, padding=1))
        )

    def forward(self, noisy: Tensor, times: Tensor) -> Tensor:
        angles = times[:, None] * torch.logspace(0, -4, self.width // 2, device=noisy.device)
        with autocast():
            clock = self.clock(torch.cat([angles.cos(), angles.sin()], 1))
            maps, skips = self.stem(noisy.contiguous(memory_format=torch.channels_last)), []
            for level, block in enumerate(self.down):
                skips.append(F.avg_pool2d(maps, 2, ceil_mode=True) if level else maps)
                skips.append(maps := block(skips[-1], clock))
            for block in self.up:
                skip = skips.pop()
                if maps.shape[2:] != skip.shape[2:]:
                    maps = F.interpolate(maps, skip.shape[2:])
                maps = block(torch.cat([maps, skip], 1), clock)
            return self.out(maps).float()


def fit(
    network: Denoiser,
    picture: Tensor,
    iterations: int,
    batch: int,
    rate: float,
    random: torch.Generator,
) -> nn.Module:
    """The moving average of the weights, for a picture (3, height, width) from -1 to 1."""
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(max(0, 1 - 5 / iterations)))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0, fused=True)
    for iteration in range(iterations):
        optimizer.param_groups[0]["lr"] = rate * (1 - iteration / iterations)
        times = torch.randint(TIMES, (batch,), generator=random)
        noise = torch.randn((batch, *picture.shape), generator=random).to(picture)
        signal = SIGNAL[times, None, None, None].to(picture)
        guess = network(signal.sqrt() * picture + (1 - signal).sqrt() * noise, times.to(picture))
        optimizer.zero_grad()
        F.mse_loss(guess, noise).backward()
        optimizer.step()
        average.update_parameters(network)
    return average.module


@torch.no_grad()
def sample(
    network: nn.Module, pictures: Tensor, start: float, steps: int, random: torch.Generator
) -> Tensor:
    """Ancestral sampling at evenly spaced times, from the pictures noised to the share `start`."""

    def noise() -> Tensor:
        return torch.randn(pictures.shape, generator=random).to(pictures)

    times = torch.linspace(start * (TIMES - 1), 0, steps).round().long().unique().flip(0)
    signals = [*SIGNAL[times].tolist(), 1.0]
    noisy = signals[0] ** 0.5 * (start < 1) * pictures + (1 - signals[0]) ** 0.5 * noise()
    for time, (now, then) in zip(times, pairwise(signals), strict=True):
        guess = network(noisy, time.expand(len(noisy)).to(noisy))
        clean = ((noisy - (1 - now) ** 0.5 * guess) / now**0.5).clamp(-1, 1)
        beta = 1 - now / then
        mean = (then**0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - then) * noisy) / (1 - now)
        noisy = mean + (beta * (1 - then) / (1 - now)) ** 0.5 * noise()
    return noisy


def _norm(channels: int) -> nn.Module:
    return nn.GroupNorm(min(32, channels // 4) if channels % 32 == 0 else 2, channels)


def _silent(layer: nn.Module) -> nn.Module:
    for array in layer.parameters():
        nn.init.zeros_(array)
    return layer
