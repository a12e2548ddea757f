"""A bank of SinGANs, one for each picture, trained side by side.

Pictures are (count, 3, height, width) in [-1, 1]. Each generator draws from a random stream of its
own and shares no statistic, so it turns out the same whichever others are in the bank.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.payloads import Arrays
from fedcss.core.seeds import derive_seed
from fedcss.device import gpu_bytes, seeded
from fedcss.replay.singan.networks import Stack, gradient_penalty, initial_weights, refine
from fedcss.replay.singan.schedule import GanSchedule

NOISE_SHARE = 0.1
MOST_ACTIVATIONS = {"cuda": 100_000_000, "cpu": 1_000_000}
"""Values in one layer's output: enough to keep a GPU busy, and few enough for a CPU's cache."""
BYTES_PER_ACTIVATION = 200
"""What training needs for each of those values: 145 when nothing is compiled, and some to spare."""

Size = tuple[int, int]
Level = Arrays
"""`generator.*` and `critic.*`, the noise `amplitude`, and the level's `reconstruction`."""


def resize(pictures: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(pictures, tuple(size), mode="bicubic", antialias=True).clamp(-1, 1)


def most_activations(on: torch.device) -> int:
    if on.type != "cuda":
        return MOST_ACTIVATIONS["cpu"]
    return min(MOST_ACTIVATIONS["cuda"], gpu_bytes() // BYTES_PER_ACTIVATION)


@dataclass(frozen=True)
class Bank:
    """Generators whose coarsest `len(levels)` levels are finished."""

    pictures: Tensor
    seeds: Sequence[int]
    schedule: GanSchedule
    dtype: torch.dtype
    levels: tuple[Level, ...] = ()

    @property
    def sizes(self) -> list[Size]:
        return self.schedule.sizes(*self.pictures.shape[2:])

    @property
    def first_learnt(self) -> int:
        """The coarsest level that has a generator. The finest always has one."""
        return sum(max(size) <= self.schedule.guide for size in self.sizes[:-1])

    def with_level(self, level: Level) -> "Bank":
        level = {name: array.to(self.pictures.device) for name, array in level.items()}
        return replace(self, levels=(*self.levels, level))

    def fit(self) -> "Bank":
        """Finish every level."""
        bank = self
        while len(bank.levels) < len(bank.sizes):
            bank = bank.with_level(bank.fit_next_level())
        return bank

    def fit_next_level(self) -> Level:
        if len(self.levels) < self.first_learnt:
            return {"reconstruction": resize(self.pictures, self.sizes[len(self.levels)])}
        parts = []
        for part in self.parts(len(self.levels)):
            training = LevelTraining(part)
            training.run(range(self.schedule.iterations_at(len(self.levels))))
            parts.append(training.result())
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def parts(self, level: int) -> Iterator["Bank"]:
        """Evenly sized banks, each small enough to run a level at once."""
        each = math.prod(self.sizes[level]) * self.schedule.width_at(level)
        most = max(1, most_activations(self.pictures.device) // each)
        count = math.ceil(len(self.seeds) / math.ceil(len(self.seeds) / most))
        for start in range(0, len(self.seeds), count):
            span = slice(start, start + count)
            levels = tuple({name: a[span] for name, a in one.items()} for one in self.levels)
            yield replace(self, pictures=self.pictures[span], seeds=self.seeds[span], levels=levels)

    @torch.no_grad()
    def sample(self, draw: int, start_level: int = 0) -> Tensor:
        """Each generator's `draw`-th picture. Levels below `start_level` reconstruct the source."""
        samples = []
        for part in self.parts(len(self.levels) - 1):
            noise = _Noise(part, self.sizes, draws=1, purpose=f"sample {draw}")
            noise.redraw()
            samples.append(part.painter(min(start_level, len(self.levels) - 1))(noise.maps(0)))
        return torch.cat(samples).clamp(-1, 1)

    def painter(self, start_level: int = 0) -> Callable[[Sequence[Tensor]], Tensor]:
        """A function from a noise map for each finished level to the last level's pictures."""
        start = max(start_level, self.first_learnt)
        generators = [Stack(_weights(one, "generator"), self.dtype) for one in self.levels[start:]]

        def paint(noise: Sequence[Tensor]) -> Tensor:
            pictures = self.reconstruction(start - 1)
            for at, generator in enumerate(generators, start):
                coarse = resize(pictures, self.sizes[at])
                pictures = refine(generator, coarse, self.levels[at]["amplitude"] * noise[at])
            return pictures

        return paint

    def reconstruction(self, level: int) -> Tensor:
        """What the generators make of their fixed noise. Below level 0 all is blank."""
        if level < 0:
            return self.pictures.new_zeros(len(self.seeds), 3, *self.sizes[0])
        return self.levels[level]["reconstruction"]


def _weights(level: Level, network: str) -> Arrays:
    prefix = f"{network}."
    return {key.removeprefix(prefix): a for key, a in level.items() if key.startswith(prefix)}


class _Noise:
    """All the random numbers of one iteration, in a buffer that a CUDA graph can read again."""

    def __init__(self, bank: Bank, sizes: Sequence[Size], draws: int, purpose: str) -> None:
        self.shapes = [(1, *sizes[0]), *((3, *size) for size in sizes[1:]), (1, 1, 1)]
        self.lengths = [math.prod(shape) for shape in self.shapes]
        self.buffer = bank.pictures.new_empty(len(bank.seeds), draws, sum(self.lengths))
        self.streams = [seeded(derive_seed(s, purpose), self.buffer.device) for s in bank.seeds]

    def redraw(self) -> None:
        for row, stream in zip(self.buffer, self.streams, strict=True):
            row.normal_(generator=stream)

    def maps(self, draw: int) -> list[Tensor]:
        """A map for each level, the coarsest one grey, and then one spare number."""
        pieces = self.buffer[:, draw].split(self.lengths, dim=1)
        return [piece.unflatten(1, shape) for piece, shape in zip(pieces, self.shapes, strict=True)]


class LevelTraining:
    """The adversarial training of a bank's next level."""

    def __init__(self, bank: Bank) -> None:
        self.bank = bank
        self.level = level = len(bank.levels)
        sizes = bank.sizes[: level + 1]
        self.real = resize(bank.pictures, sizes[-1])
        self.base = resize(bank.reconstruction(level - 1), sizes[-1])
        self.noise = _Noise(bank, sizes, bank.schedule.updates, f"level {level}")
        self.fixed_noise: Tensor | float = 0.0
        error = (self.base - self.real).square().mean((1, 2, 3), keepdim=True).sqrt()
        self.amplitude = NOISE_SHARE * error
        if level == 0:
            self.noise.redraw()
            self.fixed_noise = self.noise.maps(0)[0].clone()
            self.amplitude = torch.ones_like(error)
        self.paint = bank.painter()
        self.weights = {
            "generator": self._start("generator", 3),
            "critic": self._start("critic", 1),
        }
        self.rate = torch.zeros((), device=self.real.device)
        self.optimizers = {
            network: torch.optim.Adam(
                weights.values(), self.rate, (0.5, 0.999), fused=True, capturable=self.real.is_cuda
            )
            for network, weights in self.weights.items()
        }
        self.graph: torch.cuda.CUDAGraph | None = None

    def run(self, iterations: range) -> None:
        """On a GPU the first iteration is also recorded, and the others are one launch each."""
        for iteration in iterations:
            self.rate.fill_(self.bank.schedule.rate_at(self.level, iteration))
            self.noise.redraw()
            if self.graph:
                self.graph.replay()
                continue
            self._iterate()
            if self.real.is_cuda:
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph):
                    self._iterate()

    @torch.no_grad()
    def result(self) -> Level:
        reconstruction = refine(self._stack("generator"), self.base, self.fixed_noise)
        return {"amplitude": self.amplitude, "reconstruction": reconstruction} | {
            f"{network}.{name}": array.detach()
            for network, weights in self.weights.items()
            for name, array in weights.items()
        }

    def _iterate(self) -> None:
        inputs = []
        for draw in range(self.bank.schedule.updates):
            *noise, spare = self.noise.maps(draw)
            with torch.no_grad():
                coarse = resize(self.paint(noise), self.real.shape[2:])
                inputs.append((coarse, self.amplitude * noise[-1]))
                fake = refine(self._stack("generator"), *inputs[-1])
            critic, mix = self._stack("critic"), torch.special.ndtr(spare)
            distance = (critic(fake) - critic(self.real)).mean((1, 2, 3))
            self._descend("critic", distance + gradient_penalty(critic, self.real, fake, mix))
        critic = self._stack("critic").freeze()
        for coarse, scaled_noise in inputs:
            generator = self._stack("generator")
            score = critic(refine(generator, coarse, scaled_noise)).mean((1, 2, 3))
            error = (refine(generator, self.base, self.fixed_noise) - self.real).square()
            self._descend("generator", self.bank.schedule.fidelity * error.mean((1, 2, 3)) - score)

    def _descend(self, network: str, losses: Tensor) -> None:
        self.optimizers[network].zero_grad()
        losses.sum().backward(inputs=list(self.weights[network].values()))
        self.optimizers[network].step()

    def _stack(self, network: str) -> Stack:
        return Stack(self.weights[network], self.bank.dtype)

    def _start(self, network: str, outputs: int) -> Arrays:
        """The level below's weights if it is as wide, or else random ones."""
        bank, width = self.bank, self.bank.schedule.width_at(self.level)
        if self.level > bank.first_learnt and width == bank.schedule.width_at(self.level - 1):
            weights = _weights(bank.levels[-1], network)
        else:
            streams = (seeded(derive_seed(seed, network, self.level)) for seed in bank.seeds)
            each = [initial_weights(width, outputs, stream) for stream in streams]
            weights = {name: torch.stack([one[name] for one in each]) for name in each[0]}
        return {name: a.to(self.real, copy=True).requires_grad_() for name, a in weights.items()}
