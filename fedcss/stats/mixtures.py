"""One-dimensional Gaussian mixtures, one for every feature, all fitted at once."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fedcss.core.payloads import Arrays

BLOCK_VALUES = {"cpu": 2**17, "cuda": 2**26}
"""Values that are worked on together: on a CPU, few enough to stay in cache between iterations."""
BINS = 128


class Mixtures(NamedTuple):
    """A one-dimensional Gaussian mixture for every feature, in (components, features) arrays."""

    means: Tensor
    stds: Tensor
    weights: Tensor


class _Fit(NamedTuple):
    mixtures: Mixtures
    single: Mixtures
    """One Gaussian for each feature."""
    images: Tensor
    """(components, features): how many each explains."""
    non_zero: Tensor
    """Those of them that are not zero."""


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
    return _fit(features, components, floor, learn_weights, iterations, tolerance).mixtures


def fit_releasable_mixtures(
    features: Tensor, components: int, floor: float, support: int, *, learn_weights: bool = False
) -> Mixtures:
    """Mixtures in which no number rests on fewer than `support` images.

    A feature that is non-zero in fewer images is blanked. If a component explains fewer images,
    the feature gets one Gaussian for all. If it explains mostly zeros, and too few other values
    to hide them, it is blanked.
    """
    fitted, single, images, non_zero = _fit(features, components, floor, learn_weights)
    rare = non_zero.sum(0).round() < support
    merged = ((images < support).any(0) & (components > 1)) | rare
    blank = rare | ((non_zero < support - 1e-3) & ~merged)
    chosen = Mixtures(*(torch.where(merged, *pair) for pair in zip(single, fitted, strict=True)))
    return Mixtures(
        chosen.means.masked_fill(blank, 0),
        chosen.stds.masked_fill(blank, math.sqrt(floor)),
        chosen.weights.masked_fill(merged, 1 / components),
    )


def _fit(
    features: Tensor,
    components: int,
    floor: float,
    learn_weights: bool,
    iterations: int = 100,
    tolerance: float = 1e-3,
) -> _Fit:
    """Works on standardised values, a block of features at a time."""
    low = features.amin(0)
    span = (features.amax(0) - low).clamp_min(math.sqrt(floor))
    counts, first, second, non_zero = _gather(features, low, span)
    centre = first.sum(0) / len(features)
    second += centre * (centre * counts - 2 * first)
    first -= centre * counts
    spread = (second.sum(0).clamp_min(0) / len(features) + floor / span.square()).sqrt()
    sums = torch.stack(
        [one.T for one in (counts, first / spread, second / spread.square(), non_zero)], 1
    )
    centre, spread = low + centre * span, spread * span
    ones = torch.ones(components)
    start = torch.stack([_offsets(components), ones, ones / components, ones, ones]).to(features)
    state = start.repeat(len(sums), 1, 1)
    for block in _blocks(counts):
        floors = floor / spread[block, None].square()
        _em(sums[block], state[block], floors, learn_weights, iterations, tolerance)
    means, variances, weights, images, non_zero = state.permute(1, 2, 0)
    fitted = Mixtures(centre + means * spread, variances.sqrt() * spread, weights)
    return _Fit(fitted, Mixtures(centre[None], spread[None], weights), images, non_zero)


def _gather(features: Tensor, low: Tensor, span: Tensor) -> Tensor:
    """([count, sum, sum of squares, non-zeros], points, features), of values scaled to 0..1.

    A point is one image or, if there are many, one of evenly spaced bins. The lowest value, which
    for a rectified feature is zero, has a bin to itself.
    """
    if len(features) <= 2 * BINS:
        values = (features - low) / span
        return torch.stack([torch.ones_like(values), values, values.square(), features.ne(0)])
    sums = features.new_zeros(4, features.shape[1], BINS)
    for block in _blocks(features):
        columns = features[:, block].T.contiguous()
        values = (columns - low[block, None]).div_(span[block, None])
        bins = (values * (BINS - 1)).ceil_().long()
        terms = (
            values.new_ones(()).expand_as(values),
            values,
            values.square(),
            columns.sign_().abs_(),
        )
        for total, term in zip(sums[:, block], terms, strict=True):
            total.scatter_add_(1, bins, term)
    return sums.mT


def _em(
    sums: Tensor,
    state: Tensor,
    floors: Tensor,
    learn_weights: bool,
    iterations: int,
    tolerance: float,
) -> None:
    """`state` is (features, [mean, variance, weight, images, non-zeros], components).

    The images of a point share their responsibilities. A feature that has settled drops out.
    """
    images, powers = sums[0, 0].sum(), sums[:, :3] / sums[:, :1].clamp_min(1)
    active = torch.arange(len(sums), device=sums.device)
    previous = torch.full_like(sums[:, 0, 0], -math.inf)
    for _ in range(iterations):
        mean, variance, weight = state[active, :3].unbind(1)
        constant = weight.log() - 0.5 * (variance.log() + mean.square() / variance)
        joint = torch.stack([constant, mean / variance, -0.5 / variance], dim=2) @ powers
        peak = joint.amax(1, keepdim=True)
        density = joint.sub_(peak).clamp_min_(-60).exp_()
        total = density.sum(1, keepdim=True)
        mass, first, second, non_zero = (density.div_(total) @ sums.mT).unbind(2)
        mean = first / mass
        variance = (second / mass - mean.square()).clamp_min(0) + floors[active]
        weight = mass / images if learn_weights else weight
        state[active] = torch.stack([mean, variance, weight, mass, non_zero], dim=1)
        likelihood = total.log_().add_(peak).mul_(sums[:, :1]).sum((1, 2)) / images
        moving = ((likelihood - previous).abs() >= tolerance).nonzero()[:, 0]
        previous = likelihood
        if not len(moving):
            break
        if len(moving) < len(active):
            active, powers, sums, previous = (
                a.index_select(0, moving) for a in (active, powers, sums, previous)
            )


def supports(features: Tensor, mixtures: Mixtures) -> tuple[Tensor, Tensor]:
    """Count the images that each component explains, and the non-zero ones among them.

    Both counts are shaped (components, features).
    """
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


def expectation(
    features: Tensor, mixtures: Mixtures, support: int, non_zero: Tensor | None = None
) -> Arrays:
    """One site's sums for each component and feature.

    `non_zero` counts the non-zero values that each component explains at all sites together, and
    by default at this one. A component with fewer than `support` leaves them to the one with the
    most. Merely omitting them would not hide them, as the sums add up to those of the class.
    """
    features, mixtures = features.double(), Mixtures(*(a.to(features.device) for a in mixtures))
    if non_zero is None:
        non_zero = supports(features, mixtures)[1]
    recipients = _stand_ins(non_zero.to(features.device), support)
    blocks = []
    shares = _responsibilities(features, mixtures)
    for block, (values, share) in zip(_blocks(features), shares, strict=True):
        moved = torch.zeros_like(share).scatter_add_(
            1, recipients[:, block].expand_as(share), share
        )
        share = torch.where(values != 0, moved, share)
        blocks.append(torch.stack([(share * values**power).sum(0) for power in range(3)]))
    return dict(zip(("counts", "sums", "squares"), torch.cat(blocks, 2), strict=True))


def maximisation(
    sums: Arrays, previous: Mixtures, floor: float, learn_weights: bool, support: int = 1
) -> Mixtures:
    """Return the mixtures after EM's M step, given the sums of its E step.

    A component that explains fewer than `support` images becomes a copy of the largest.
    """
    mass, taken = sums["counts"].clamp_min(1e-12), _stand_ins(sums["counts"], support)
    means = sums["sums"] / mass
    stds = ((sums["squares"] / mass - means.square()).clamp_min(0) + floor).sqrt()
    weights = mass / mass.sum(0) if learn_weights else previous.weights
    return Mixtures(means.gather(0, taken), stds.gather(0, taken), weights)


def _stand_ins(images: Tensor, support: int) -> Tensor:
    """(components, features): each one's own index, or the largest one's if it is too small."""
    own = torch.arange(len(images), device=images.device)[:, None]
    return torch.where((images < support - 1e-3) & (support > 1), images.argmax(0), own)


def pool_mixtures(
    means: Tensor, stds: Tensor, counts: Tensor, weights: Tensor | None = None
) -> Mixtures:
    """One mixture from several, (fits, components, features), by their counts.

    Components are kept apart: averaging them would pair up components that have nothing in common.
    """
    within = torch.full_like(means, 1 / means.shape[1]) if weights is None else weights
    shares = (counts.double() / counts.sum())[:, None, None] * within
    return Mixtures(means.flatten(0, 1), stds.flatten(0, 1), shares.flatten(0, 1))


def log_likelihood(features: Tensor, mixtures: Mixtures) -> Tensor:
    """Return each image's log-likelihood in float64, with the features taken as independent."""
    rows = max(1, BLOCK_VALUES[features.device.type] // mixtures.means.numel())
    parts = [features] if torch.compiler.is_exporting() else features.split(rows)
    return torch.cat([log_densities(part, mixtures).sum(1) for part in parts])


def log_densities(features: Tensor, mixtures: Mixtures) -> Tensor:
    """Return the log-density of every value under its feature's mixture: (images, features)."""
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
