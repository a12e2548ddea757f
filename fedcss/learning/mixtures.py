"""One-dimensional Gaussian mixtures, one for every feature, all fitted at once."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fedcss.core.payloads import Arrays

BLOCK_VALUES = {"cpu": 2**17, "cuda": 2**26}
"""Values that are worked on together: on a CPU, few enough to stay in cache between iterations."""


class Mixtures(NamedTuple):
    """Each is (components, features)."""

    means: Tensor
    stds: Tensor
    weights: Tensor


def fit_mixtures(
    features: Tensor,
    components: int,
    floor: float,
    *,
    learn_weights: bool = False,
    iterations: int = 100,
    tolerance: float = 1e-3,
) -> Mixtures:
    """Run EM on each column of (images, features), until its mean log-likelihood settles.

    The components start spread over the mean ± 0.7 standard deviations. `floor` is added to every
    variance. Unless `learn_weights` is set, the weights are held equal throughout.
    """
    centre = features.mean(0)
    spread = (features.var(0, correction=0) + floor).sqrt()
    ones = torch.ones(components)
    start = torch.stack([_offsets(components), ones, ones / components])
    fitted = []
    for block in _blocks(features):
        standard = ((features[:, block] - centre[block]) / spread[block]).T
        floors = floor / spread[block, None].square()
        state = start.to(features).repeat(len(standard), 1, 1)
        fitted.append(_em(standard, state, floors, learn_weights, iterations, tolerance))
    means, variances, weights = torch.cat(fitted).permute(1, 2, 0)
    return Mixtures(centre + means * spread, variances.sqrt() * spread, weights)


def _em(
    values: Tensor,
    state: Tensor,
    floors: Tensor,
    learn_weights: bool,
    iterations: int,
    tolerance: float,
) -> Tensor:
    """`state` is (features, [mean, variance, weight], components). A settled feature drops out."""
    powers = torch.stack([torch.ones_like(values), values, values.square()], dim=1)
    active = torch.arange(len(values), device=values.device)
    previous = torch.full_like(values[:, 0], -math.inf)
    for _ in range(iterations):
        mean, variance, weight = state[active].unbind(1)
        constant = weight.log() - 0.5 * (variance.log() + mean.square() / variance)
        joint = torch.stack([constant, mean / variance, -0.5 / variance], dim=2) @ powers
        peak = joint.amax(1, keepdim=True)
        density = joint.sub_(peak).clamp_min_(-80).exp_()
        total = density.sum(1, keepdim=True)
        mass, first, second = (density.div_(total) @ powers.mT).unbind(2)
        mean = first / mass
        variance = (second / mass - mean.square()).clamp_min(0) + floors[active]
        weight = mass / values.shape[1] if learn_weights else weight
        state[active] = torch.stack([mean, variance, weight], dim=1)
        likelihood = total.log_().add_(peak).mean((1, 2))
        moving = (likelihood - previous).abs() >= tolerance
        previous = likelihood
        if not moving.all():
            active, powers, previous = active[moving], powers[moving], previous[moving]
        if not len(active):
            break
    return state


def fit_releasable_mixtures(
    features: Tensor, components: int, floor: float, support: int, *, learn_weights: bool = False
) -> Mixtures:
    """Mixtures in which no number rests on fewer than `support` images.

    A feature that is non-zero in fewer images is blanked. If a component explains fewer images,
    the feature gets one Gaussian for all. If it explains mostly zeros, and too few other values
    to hide them, it is blanked.
    """
    features = features * (features.count_nonzero(0) >= support)
    fitted = fit_mixtures(features, components, floor, learn_weights=learn_weights)
    variance, mean = torch.var_mean(features, 0, correction=0)
    images, non_zero = supports(features, fitted)
    merged = (images < support).any(0) & (components > 1)
    blank = non_zero < support
    means = torch.where(merged, mean, torch.where(blank, 0, fitted.means))
    stds = torch.where(
        merged, (variance + floor).sqrt(), torch.where(blank, math.sqrt(floor), fitted.stds)
    )
    return Mixtures(means, stds, torch.where(merged, 1 / components, fitted.weights))


def supports(features: Tensor, mixtures: Mixtures) -> tuple[Tensor, Tensor]:
    """(components, features): the images that each explains, and those of them that are not zero."""
    images, non_zero = [], []
    for values, responsibility in _responsibilities(features, mixtures):
        images.append(responsibility.sum(0))
        non_zero.append((responsibility * (values != 0)).sum(0))
    return torch.cat(images, 1), torch.cat(non_zero, 1)


def starting_mixtures(sums: Arrays, components: int, floor: float) -> Mixtures:
    """Where `fit_mixtures` starts, from a class's `counts`, `sums` and `squares`."""
    mean = sums["sums"] / sums["counts"]
    spread = ((sums["squares"] / sums["counts"] - mean.square()).clamp_min(0) + floor).sqrt()
    means = mean + _offsets(components)[:, None] * spread
    return Mixtures(means, spread.repeat(components, 1), torch.full_like(means, 1 / components))


def expectation(features: Tensor, mixtures: Mixtures, support: int) -> Arrays:
    """One site's sums for each component and feature, without those of too few images."""
    features, mixtures = features.double(), Mixtures(*(a.to(features.device) for a in mixtures))
    blocks = [
        torch.stack([(responsibility * values**power).sum(0) for power in range(3)])
        for values, responsibility in _responsibilities(features, mixtures)
    ]
    enough = supports(features, mixtures)[1] >= support if support > 1 else 1
    counts, sums, squares = torch.cat(blocks, 2)
    return {"counts": counts, "sums": sums * enough, "squares": squares * enough}


def maximisation(sums: Arrays, previous: Mixtures, floor: float, learn_weights: bool) -> Mixtures:
    mass = sums["counts"].clamp_min(1e-12)
    means = sums["sums"] / mass
    stds = ((sums["squares"] / mass - means.square()).clamp_min(0) + floor).sqrt()
    return Mixtures(means, stds, mass / mass.sum(0) if learn_weights else previous.weights)


def pool_mixtures(
    means: Tensor, stds: Tensor, counts: Tensor, weights: Tensor | None = None
) -> Mixtures:
    """One mixture from several, (fits, components, features), by their counts.

    Components are kept apart: averaging them would pair up components that have nothing in common.
    """
    within = torch.full_like(means, 1 / means.shape[1]) if weights is None else weights
    shares = (counts.double() / counts.sum())[:, None, None] * within
    return Mixtures(means.flatten(0, 1), stds.flatten(0, 1), shares.flatten(0, 1))


def pooled_gaussians(classes: Sequence[Arrays], floor: float) -> list[Mixtures]:
    """From noisy `counts`, `sums` and `squares`. The classes share the spread that they show best."""
    counts = torch.cat([one["counts"] for one in classes]).clamp_min(1)[:, None]
    means, squares = (
        torch.stack([one[f] for one in classes]) / counts for f in ("sums", "squares")
    )
    trust = counts.square() / counts.square().sum()
    variances = (trust * (squares - means.square())).sum(0, keepdim=True)
    stds = (variances.clamp_min(variances.mean().abs() / 2) + floor).sqrt()
    return [Mixtures(mean[None], stds, torch.ones_like(stds)) for mean in means]


def log_likelihood(features: Tensor, mixtures: Mixtures) -> Tensor:
    """Of each image, with the features taken as independent, in float64."""
    rows = max(1, BLOCK_VALUES[features.device.type] // mixtures.means.numel())
    parts = [features] if torch.compiler.is_exporting() else features.split(rows)
    return torch.cat([log_densities(part, mixtures).sum(1) for part in parts])


def log_densities(features: Tensor, mixtures: Mixtures) -> Tensor:
    """(images, features)"""
    exact = Mixtures(*(array.to(features.device, torch.float64) for array in mixtures))
    return _log_joint(features.double(), exact).logsumexp(1)


def _log_joint(features: Tensor, mixtures: Mixtures) -> Tensor:
    """(images, components, features)"""
    means, stds, weights = mixtures
    constant = weights.log() - stds.log() - 0.5 * math.log(2 * math.pi)
    return constant - 0.5 * ((features[:, None] - means) / stds).square()


def _offsets(components: int) -> Tensor:
    return torch.linspace(-0.7, 0.7, components) if components > 1 else torch.zeros(1)


def _responsibilities(features: Tensor, mixtures: Mixtures) -> Iterator[tuple[Tensor, Tensor]]:
    """Block by block: the values (images, 1, features), and each component's share of them."""
    for block in _blocks(features):
        part = Mixtures(*(array[:, block] for array in mixtures))
        yield features[:, None, block], _log_joint(features[:, block], part).softmax(1)


def _blocks(features: Tensor) -> list[slice]:
    width = max(1, BLOCK_VALUES[features.device.type] // max(1, len(features)))
    return [slice(start, start + width) for start in range(0, features.shape[1], width)]
