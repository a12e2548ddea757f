"""How large a SinGAN is and how long it trains."""

import math
from dataclasses import dataclass
from typing import Literal

COARSEST_SIDE = 25
NOMINAL_RATIO = 0.75

Preset = Literal["authors", "fast", "tiny"]


@dataclass(frozen=True)
class GanSchedule:
    """The size of a SinGAN and the length of its training. The defaults are the authors'."""

    size: int = 250
    """The longest side of the finest level."""
    iterations: int = 2000
    """The iterations of training at each level."""
    updates: int = 3
    """The updates of the critic, and then of the generator, in each iteration."""
    width: int = 128
    """The most channels that a level has."""
    learning_rate: float = 5e-4
    fidelity: float = 10
    """The weight of the reconstruction loss."""
    first_level_factor: int = 1
    """The coarsest level, which is cheap and sets the layout, trains this many times as long."""
    guide: int = 0
    """Levels up to this size are not learnt: they are the picture itself, reduced."""

    def width_at(self, level: int) -> int:
        return min(self.width, 32 << (level // 4))

    def iterations_at(self, level: int) -> int:
        return self.iterations * (1 if level else self.first_level_factor)

    def rate_at(self, level: int, iteration: int) -> float:
        return self.learning_rate * (1 if iteration < 0.8 * self.iterations_at(level) else 0.1)

    def sizes(self, height: int, width: int) -> list[tuple[int, int]]:
        """The pyramid of an image, coarse to fine, rounded exactly as the authors round it."""
        scale = min(1, self.size / max(height, width))
        top = math.ceil(scale * height), math.ceil(scale * width)
        steps = math.ceil(math.log(COARSEST_SIDE / min(height, width), NOMINAL_RATIO)) + 1
        steps -= math.ceil(math.log(scale, NOMINAL_RATIO))
        if steps < 1 or min(top) <= COARSEST_SIDE:
            return [(max(top[0], COARSEST_SIDE), max(top[1], COARSEST_SIDE))]
        ratio = (COARSEST_SIDE / min(top)) ** (1 / steps)
        factors = (ratio ** (steps - level) for level in range(steps + 1))
        return [(math.ceil(top[0] * factor), math.ceil(top[1] * factor)) for factor in factors]


PRESETS: dict[Preset, GanSchedule] = {
    "authors": GanSchedule(),
    "fast": GanSchedule(250, 200, 3, 64, learning_rate=1e-3, fidelity=100, first_level_factor=4),
    "tiny": GanSchedule(64, 60, 1, 16, learning_rate=4e-3, fidelity=100, first_level_factor=4),
}
