"""SinGAN as one would first write it: one image, stock layers, autograd's own double backward.

It draws the same random numbers as the bank, so it is both the bank's oracle and its baseline.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedcss.core.seeds import derive_seed
from fedcss.device import seeded
from fedcss.replay.singan.bank import resize
from fedcss.replay.singan.networks import initial_weights
from fedcss.replay.singan.schedule import GanSchedule


def plain_network(weights: dict[str, Tensor]) -> nn.Sequential:
    network = nn.Sequential()
    for layer in range(5):
        kernel = weights[f"kernel{layer}"]
        convolution = nn.Conv2d(kernel.shape[1], kernel.shape[0], 3, bias=layer == 4)
        convolution.weight.data = kernel.clone()
        network.append(convolution)
        if convolution.bias is not None:
            convolution.bias.data = weights["bias"].clone()
            continue
        norm = nn.BatchNorm2d(kernel.shape[0], track_running_stats=False)
        norm.weight.data = weights[f"gain{layer}"].clone()
        norm.bias.data = weights[f"shift{layer}"].clone()
        network.extend([norm, nn.LeakyReLU(0.2)])
    return network


def refine(generator: nn.Module, coarse: Tensor, noise: Tensor | float) -> Tensor:
    return coarse + torch.tanh(generator(F.pad(coarse + noise, (5, 5, 5, 5))))


class PlainSinGAN:
    """Call `begin_level`, `iterate` as often as wanted, and `end_level`, for each level."""

    def __init__(self, picture: Tensor, seed: int, schedule: GanSchedule) -> None:
        self.picture, self.seed, self.schedule = picture[None], seed, schedule
        self.sizes = schedule.sizes(*picture.shape[1:])
        self.finished: list[tuple[nn.Module, Tensor | float]] = []
        self.reconstruction = picture.new_zeros(1, 3, *self.sizes[0])
        self.networks: list[nn.Module] = []

    def begin_level(self) -> None:
        level, schedule = len(self.finished), self.schedule
        self.real = resize(self.picture, self.sizes[level])
        self.base = resize(self.reconstruction, self.sizes[level])
        self.random = seeded(derive_seed(self.seed, f"level {level}"), self.picture.device)
        self.amplitude = 0.1 * F.mse_loss(self.base, self.real).sqrt() if level else 1.0
        self.fixed_noise = 0.0 if level else self._draw()[0][0][0]
        if level and schedule.width_at(level) == schedule.width_at(level - 1):
            self.networks = copy.deepcopy(self.networks)
        else:
            self.networks = [self._fresh("generator", 3), self._fresh("critic", 1)]
        self.optimizers = [
            torch.optim.Adam(n.parameters(), betas=(0.5, 0.999)) for n in self.networks
        ]

    def iterate(self, iteration: int) -> None:
        generator, critic = self.networks
        rate = torch.tensor(self.schedule.rate_at(len(self.finished), iteration)).item()
        inputs = []
        for noise, mix in self._draw():
            with torch.no_grad():
                inputs.append((self._coarse(noise), self.amplitude * noise[-1]))
                fake = refine(generator, *inputs[-1])
            blend = (mix * self.real + (1 - mix) * fake).requires_grad_()
            (slope,) = torch.autograd.grad(critic(blend).sum(), blend, create_graph=True)
            penalty = 0.1 * (slope.norm(dim=1) - 1).square().mean()
            self._step(1, critic(fake).mean() - critic(self.real).mean() + penalty, rate)
        for coarse, scaled_noise in inputs:
            score = critic(refine(generator, coarse, scaled_noise)).mean()
            error = F.mse_loss(refine(generator, self.base, self.fixed_noise), self.real)
            self._step(0, self.schedule.fidelity * error - score, rate)

    @torch.no_grad()
    def end_level(self) -> None:
        self.reconstruction = refine(self.networks[0], self.base, self.fixed_noise)
        self.finished.append((self.networks[0], self.amplitude))

    def _fresh(self, network: str, outputs: int) -> nn.Module:
        level = len(self.finished)
        random = seeded(derive_seed(self.seed, network, level))
        weights = initial_weights(self.schedule.width_at(level), outputs, random)
        return plain_network(weights).to(self.picture)

    def _draw(self) -> list[tuple[list[Tensor], Tensor]]:
        """For each update: a noise map for each level so far, and the share of real in a blend."""
        sizes = self.sizes[: len(self.finished) + 1]
        lengths = [(3 if at else 1) * height * width for at, (height, width) in enumerate(sizes)]
        numbers = self.picture.new_empty(self.schedule.updates, sum(lengths) + 1)
        draws = []
        for row in numbers.normal_(generator=self.random):
            *maps, spare = row.split([*lengths, 1])
            noise = [one.view(1, -1, *size) for one, size in zip(maps, sizes, strict=True)]
            draws.append((noise, torch.special.ndtr(spare)))
        return draws

    def _coarse(self, noise: list[Tensor]) -> Tensor:
        picture = self.picture.new_zeros(1, 3, *self.sizes[0])
        for at, (generator, amplitude) in enumerate(self.finished):
            picture = resize(refine(generator, picture, amplitude * noise[at]), self.sizes[at + 1])
        return picture

    def _step(self, network: int, loss: Tensor, rate: float) -> None:
        optimizer = self.optimizers[network]
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
