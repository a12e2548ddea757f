"""GPNN (Granot et al., CVPR 2022): a picture rebuilt from its own patches, with no training."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

PATCH, RATIO, PASSES = 7, 0.75, 10
DISTANCES_AT_ONCE = 2**22


def generate(
    picture: Tensor, coarsest: int, noise: float, alpha: float, random: torch.Generator
) -> Tensor:
    """A variation on a picture (3, height, width) with values from 0 to 1."""
    pyramid = [picture]
    while min(size := [round(side * RATIO) for side in pyramid[0].shape[1:]]) >= coarsest:
        pyramid.insert(0, _resize(pyramid[0], size))
    start = pyramid[0] + noise * torch.randn(pyramid[0].shape, generator=random).to(picture)
    estimate = replace_patches(start, pyramid[0], pyramid[0], alpha)
    for coarser, level in pairwise(pyramid):
        estimate, keys = (_resize(one, list(level.shape[1:])) for one in (estimate, coarser))
        for _ in range(PASSES):
            previous, estimate = estimate, replace_patches(estimate, keys, level, alpha)
            if previous.equal(estimate):
                break
    return estimate.clamp(0, 1)


def replace_patches(query: Tensor, key: Tensor, value: Tensor, alpha: float) -> Tensor:
    """Give each patch of the query the value under its nearest key, and blend the overlaps.

    A small `alpha` favours keys that no query is close to, so that every patch gets used.
    """
    queries, keys, values = (F.unfold(one, PATCH).T for one in (query, key, value))
    parts, lengths = queries.split(max(1, DISTANCES_AT_ONCE // len(keys))), keys.square().sum(1)

    def distances(part: Tensor) -> Tensor:
        return torch.addmm(lengths, part, keys.T, alpha=-2).add_(part.square().sum(1, True))

    if math.isinf(alpha):
        nearest = [distances(part).min(1).indices for part in parts]
    else:
        closest = torch.stack([distances(part).amin(0) for part in parts]).amin(0)
        scales = alpha * keys.shape[1] + closest.clamp_min(0)
        nearest = [distances(part).div_(scales).min(1).indices for part in parts]
    bell = (-(torch.linspace(-1, 1, PATCH).to(query) ** 2) / (2 * 1.7**2)).exp()
    weights = bell.outer(bell).flatten().repeat(len(query))
    chosen = values[torch.cat(nearest)]
    total, mass = (
        F.fold((one * weights).T, query.shape[1:], PATCH)
        for one in (chosen, torch.ones_like(chosen))
    )
    return total / mass


def _resize(picture: Tensor, size: list[int]) -> Tensor:
    return F.interpolate(picture[None], size, mode="bicubic", antialias=True)[0]
