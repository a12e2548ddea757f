"""Uploads as terms of one sum, which is all that secure aggregation lets the server see."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fedcss.core.errors import RunError
from fedcss.core.payloads import Arrays, prefixed, under

FRACTION_BITS, WHOLE_BITS = 32, 48
"""Numbers travel in fixed point, with this many binary places after and before the point."""
MOST_NUMBERS = 2**23
"""A longer upload is summed in several pieces, each of which fits into one message."""

Shapes = Mapping[str, Sequence[int]]
TOTAL, WEIGHT = "total:", "weight:"


def weighted(upload: Arrays, weight: float) -> Arrays:
    """The terms of a weighted mean of weights. A BatchNorm variance becomes a second moment."""
    arrays = {name: a.double().cpu() for name, a in upload.items() if name != "count"}
    arrays |= {n: arrays[n] + arrays[mean_of(n)] ** 2 for n in arrays if mean_of(n) != n}
    weights = {name: torch.tensor([float(weight)], dtype=torch.float64) for name in arrays}
    return prefixed(TOTAL, {n: weight * a for n, a in arrays.items()}) | prefixed(WEIGHT, weights)


def weighted_mean(total: Arrays) -> Arrays:
    """From the sum of such terms to the upload of one site that stands for all."""
    weights = {name: weight.item() for name, weight in under(WEIGHT, total).items() if weight > 0}
    means = {name: total[TOTAL + name] / weight for name, weight in weights.items()}
    means |= {n: (means[n] - means[mean_of(n)] ** 2).clamp_min(0) for n in means if mean_of(n) != n}
    count = torch.tensor(round(max(weights.values(), default=0)))
    return {name: mean.float() for name, mean in means.items()} | {"count": count} if means else {}


def mean_of(name: str) -> str:
    """The name of the mean that goes with a BatchNorm variance. Any other name stays as it is."""
    return name.removesuffix("var") + "mean" if name.endswith(".running_var") else name


def digit_bits(sites: int) -> int:
    """The widest digits whose sum over the sites stays within the protocol's 32 bits."""
    return 32 - sites.bit_length()


@dataclass(frozen=True)
class Piece:
    """What one pass of the protocol adds: a stretch of some arrays, which are laid end to end."""

    shapes: Shapes
    start: int
    stop: int
    bits: int
    """The width of the digits into which each number is cut."""

    @property
    def _places(self) -> NDArray[np.float64]:
        """The value of each digit, the highest first."""
        digits = math.ceil((FRACTION_BITS + WHOLE_BITS + 2) / self.bits)
        return np.array([2.0 ** (n * self.bits - FRACTION_BITS) for n in reversed(range(digits))])

    def to_digits(self, arrays: Arrays) -> NDArray[np.float64]:
        """A vector of whole numbers within ±2^(bits - 1). What `arrays` lacks is zero."""
        values, first = np.zeros(self.stop - self.start), 0
        for name, shape in sorted(self.shapes.items()):
            last = first + math.prod(shape)
            low, high = max(first, self.start), min(last, self.stop)
            if name in arrays and low < high:
                stretch = arrays[name].flatten()[low - first : high - first]
                values[low - self.start : high - self.start] = stretch.double().numpy()
            first = last
        if np.abs(values).max() >= 2.0**WHOLE_BITS:
            raise RunError(
                f"an upload holds a number above {2.0**WHOLE_BITS:.0e}, which secure aggregation "
                "cannot add; try a lower training.learning_rate"
            )
        digits = []
        for place in self._places:
            digits.append(np.rint(values / place))
            values -= digits[-1] * place
        return np.concatenate(digits)

    def from_digits(self, digits: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._places @ digits.reshape(len(self._places), -1)


def pieces(shapes: Shapes, sites: int) -> Iterator[Piece]:
    length = sum(math.prod(shape) for shape in shapes.values())
    for start in range(0, length, MOST_NUMBERS):
        yield Piece(shapes, start, min(start + MOST_NUMBERS, length), digit_bits(sites))


def joined(sums: Sequence[NDArray[np.float64]], shapes: Shapes) -> Arrays:
    """The arrays that the sums of all the pieces make up."""
    names = sorted(shapes)
    parts = torch.from_numpy(np.concatenate(sums)).split([math.prod(shapes[n]) for n in names])
    return {n: part.view(tuple(shapes[n])).clone() for n, part in zip(names, parts, strict=True)}
