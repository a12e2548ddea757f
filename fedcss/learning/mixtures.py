"""One-dimensional Gaussian mixtures, one for every feature, all fitted at once."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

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
    offsets = torch.linspace(-0.7, 0.7, components) if components > 1 else torch.zeros(1)
    start = torch.stack([offsets, torch.ones(components), torch.ones(components) / components])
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
    features: Tensor, components: int, floor: float, support: int
) -> Mixtures:
    """Equal-weight mixtures in which no number rests on fewer than `support` images.

    A feature that is non-zero in fewer images is blanked. If a component explains fewer images,
    the feature gets one Gaussian for all. If it explains mostly zeros, and too few other values
    to hide them, it is blanked.
    """
    features = features * (features.count_nonzero(0) >= support)
    fitted = fit_mixtures(features, components, floor)
    single = fit_mixtures(features, 1, floor)
    images, non_zero = [], []
    for block in _blocks(features):
        part = Mixtures(*(array[:, block] for array in fitted))
        responsibility = _log_joint(features[:, block], part).softmax(1)
        images.append(responsibility.sum(0))
        non_zero.append((responsibility * (features[:, None, block] != 0)).sum(0))
    merged = (torch.cat(images, 1) < support).any(0) & (components > 1)
    blank = torch.cat(non_zero, 1) < support
    means = torch.where(merged, single.means, torch.where(blank, 0, fitted.means))
    stds = torch.where(merged, single.stds, torch.where(blank, math.sqrt(floor), fitted.stds))
    return Mixtures(means, stds, fitted.weights)


def pool_mixtures(means: Tensor, stds: Tensor, counts: Tensor) -> Mixtures:
    """One mixture from several equal-weight ones, (fits, components, features), by their counts.

    Components are kept apart: averaging them would pair up components that have nothing in common.
    """
    shares = counts.double() / (counts.sum() * means.shape[1])
    weights = shares[:, None, None].expand_as(means)
    return Mixtures(means.flatten(0, 1), stds.flatten(0, 1), weights.flatten(0, 1))


def log_likelihood(features: Tensor, mixtures: Mixtures) -> Tensor:
    """Of each image, with the features taken as independent, in float64."""
    exact = Mixtures(*(array.to(features.device, torch.float64) for array in mixtures))
    rows = max(1, BLOCK_VALUES[features.device.type] // exact.means.numel())
    parts = features.double().split(rows)
    return torch.cat([_log_joint(part, exact).logsumexp(1).sum(1) for part in parts])


def _log_joint(features: Tensor, mixtures: Mixtures) -> Tensor:
    """(images, components, features)"""
    means, stds, weights = mixtures
    constant = weights.log() - stds.log() - 0.5 * math.log(2 * math.pi)
    return constant - 0.5 * ((features[:, None] - means) / stds).square()


def _blocks(features: Tensor) -> list[slice]:
    width = max(1, BLOCK_VALUES[features.device.type] // len(features))
    return [slice(start, start + width) for start in range(0, features.shape[1], width)]
