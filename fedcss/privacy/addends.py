"""Uploads as terms of one sum, which is all that secure aggregation lets the server see."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fedcss.core.errors import RunError
from fedcss.core.payloads import Arrays, prefixed, under

FRACTION_BITS, DIGIT_BITS, DIGITS = 32, 20, 3
"""Numbers travel in fixed point, as three digits. Sums of digits are exact for 4,095 sites."""

Shapes = Mapping[str, Sequence[int]]
TOTAL, WEIGHT = "total:", "weight:"


def weighted(upload: Arrays, weight: int) -> Arrays:
    """The terms of a weighted mean of weights. A BatchNorm variance becomes a second moment."""
    arrays = {name: a.double().cpu() for name, a in upload.items() if name != "count"}
    arrays |= {
        n: arrays[n] + arrays[_mean_of(n)] ** 2 for n in arrays if n.endswith(".running_var")
    }
    weights = {name: torch.tensor([float(weight)]) for name in arrays}
    return prefixed(TOTAL, {n: weight * a for n, a in arrays.items()}) | prefixed(WEIGHT, weights)


def weighted_mean(total: Arrays) -> Arrays:
    """From the sum of such terms to the upload of one site that stands for all."""
    weights = {name: weight.item() for name, weight in under(WEIGHT, total).items() if weight > 0}
    means = {name: total[TOTAL + name] / weight for name, weight in weights.items()}
    means |= {
        n: (means[n] - means[_mean_of(n)] ** 2).clamp_min(0)
        for n in means
        if n.endswith(".running_var")
    }
    count = torch.tensor(round(max(weights.values(), default=0)))
    return {name: mean.float() for name, mean in means.items()} | {"count": count} if means else {}


def to_digits(arrays: Arrays, shapes: Shapes) -> NDArray[np.float64]:
    """One vector of whole numbers within ±2^19. What `arrays` lacks is zero."""
    parts = [
        arrays.get(name, torch.zeros(tuple(shape))).flatten()
        for name, shape in sorted(shapes.items())
    ]
    values = torch.cat([part.double() for part in parts]).numpy() * 2.0**FRACTION_BITS
    if np.abs(values).max() >= 2.0 ** (DIGITS * DIGIT_BITS - 2):
        raise RunError("a value is too large for secure aggregation")
    digits = []
    for place in reversed(range(DIGITS)):
        digits.append(np.rint(values / 2.0 ** (place * DIGIT_BITS)))
        values -= digits[-1] * 2.0 ** (place * DIGIT_BITS)
    return np.concatenate(digits)


def from_digits(digits: NDArray[np.float64], shapes: Shapes) -> Arrays:
    places = 2.0 ** (np.arange(DIGITS)[::-1] * DIGIT_BITS - FRACTION_BITS)
    values = torch.from_numpy(places @ digits.reshape(DIGITS, -1))
    names = sorted(shapes)
    parts = values.split([int(np.prod(shapes[name])) for name in names])
    return {
        name: part.view(tuple(shapes[name])).clone()
        for name, part in zip(names, parts, strict=True)
    }


def _mean_of(variance: str) -> str:
    return variance.removesuffix("var") + "mean"
