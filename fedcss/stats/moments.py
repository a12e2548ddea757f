"""Sums over a class's features, which add across sites, and the classifiers that need no more."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.payloads import Arrays

TINY = 1e-12
BLOCK = 256


@dataclass(frozen=True)
class Linear:
    """A linear classifier. Called on (images, features), it returns (images, classes) of scores."""

    weights: Tensor
    """One row of weights for each class: (classes, features)."""
    biases: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        weights, biases = self.weights.to(features.device), self.biases.to(features.device)
        return F.linear(features.to(weights.dtype), weights, biases)


def moments(features: Tensor, weights: Tensor, fields: Collection[str]) -> Arrays:
    """Weighted `counts` and `sums`, and if asked for `squares` or the triangle of `products`.

    Products are single precision, which halves the largest upload.
    """
    weights = weights.to(features.device, torch.float64)
    blocks = list(zip(weights.split(BLOCK), features.split(BLOCK), strict=True))
    sums = {"counts": weights.sum()[None]}
    for name, power in {"sums": 1, "squares": 2}.items():
        if name == "sums" or name in fields:
            sums[name] = torch.stack([w @ rows.double() ** power for w, rows in blocks]).sum(0)
    if "products" in fields:
        scaled = features.float() * weights.sqrt().float()[:, None]
        products = scaled.new_empty(scaled.shape[1], scaled.shape[1])
        for start in range(0, len(products), BLOCK):  # What lies below the diagonal is left out.
            rest = scaled[:, start:]
            products[start : start + BLOCK, start:] = rest[:, :BLOCK].T @ rest
        sums["products"] = triangle(products)
    return {name: array.cpu() for name, array in sums.items()}


def triangle(matrix: Tensor) -> Tensor:
    return matrix.take(_upper(len(matrix)).to(matrix.device))


def symmetric(values: Tensor) -> Tensor:
    """The reverse of `triangle`."""
    side = int((2 * len(values)) ** 0.5)
    upper = values.new_zeros(side, side).put_(_upper(side), values)
    return upper + upper.triu(1).T


@lru_cache(maxsize=1)
def _upper(side: int) -> Tensor:
    rows, columns = torch.triu_indices(side, side)
    return rows * side + columns


def counts_and_means(classes: Sequence[Arrays]) -> tuple[Tensor, Tensor]:
    counts = torch.cat([one["counts"] for one in classes]).double().clamp_min(TINY)
    return counts, torch.stack([one["sums"] for one in classes]).double() / counts[:, None]


def denoised(classes: Sequence[Arrays]) -> list[Arrays]:
    """Repair sums that differential privacy has put noise on.

    Noise lengthens a small class's mean, so all means get the same length. Second moments are
    pooled, since noise swamps those of any one class.
    """
    counts, means = counts_and_means(classes)
    shares, directions = counts / counts.sum(), F.normalize(means) * means.norm(dim=1).median()
    repaired = [
        {"counts": n[None], "sums": n * mean} for n, mean in zip(counts, directions, strict=True)
    ]
    if "products" in classes[0]:
        total = _weighted_products(classes, torch.ones_like(counts)) / counts.sum()
        within = total - (shares * means.T) @ means
        within.diagonal().sub_(2 * torch.linalg.eigvalsh(within)[0].clamp_max(0))
        for one, mean in zip(repaired, directions, strict=True):
            one["products"] = one["counts"] * triangle(within.addr(mean, mean))
    if "squares" in classes[0]:
        within = sum(one["squares"] for one in classes) / counts.sum() - shares @ means.square()
        within = within.clamp_min(within.mean().abs() / 2)
        for one, mean in zip(repaired, directions, strict=True):
            one["squares"] = one["counts"] * (within + mean.square())
    return repaired


def nearest_mean(classes: Sequence[Arrays]) -> Linear:
    """Return the classifier whose scores are the cosines with each class's mean."""
    counts, means = counts_and_means(classes)
    return Linear(F.normalize(means), torch.zeros_like(counts))


def discriminant(
    classes: Sequence[Arrays], balance: float, shrinkage: float, correction: float
) -> Linear:
    """LDA with uniform priors, on a covariance that is shrunk towards its diagonal.

    A mean of few images lies further from new ones than the true mean does, by the model's degrees
    of freedom over its count. `correction` times that is given back, or rare classes lose out.
    """
    counts, means = counts_and_means(classes)
    shares = counts ** (1 - balance) / (counts ** (1 - balance)).sum()
    within = _weighted_products(classes, shares / counts) - (shares * means.T) @ means
    variances = within.diagonal().clamp_min(0)
    scales = (variances + 1e-3 * variances.mean() + TINY).sqrt()
    correlations = within.div_(scales).div_(scales[:, None])
    if _has_eigenvalue_below(correlations, -shrinkage / 20):
        correlations = _reflected(correlations)
    shrunk = (1 - shrinkage) * correlations
    shrunk.diagonal().add_(shrinkage * correlations.diagonal().mean().abs() + TINY)
    precision = torch.linalg.inv(shrunk)
    weights, freedom = means / scales @ precision / scales, correlations.mul_(precision).sum()
    return Linear(weights, (correction * freedom / counts - (weights * means).sum(1)) / 2)


def ridge(
    classes: Sequence[Arrays], balance: float, penalty: float, reflect: bool = False
) -> Linear:
    """Least squares on one-hot targets, with an unpenalised bias.

    Each example weighs its class's count to the power `-balance`. The penalty is relative to the
    features' mean square. If noise or blanking gives a negative variance, the penalty grows to
    outweigh it. With `reflect` only its sign is changed, which suits sums with few blanks.
    """
    counts, means = counts_and_means(classes)
    shares = counts ** (1 - balance) / (counts ** (1 - balance)).sum()
    products, centre = _weighted_products(classes, shares / counts), shares @ means
    added = penalty * products.diagonal().mean().abs() + TINY
    spread = products.addr_(centre, centre, alpha=-1)
    if _has_eigenvalue_below(spread, -added / 2):
        if reflect:
            spread = _reflected(spread)
        else:
            added = -2 * torch.linalg.eigvalsh(spread)[0]
    spread.diagonal().add_(added)
    factor = torch.linalg.cholesky(spread)
    weights = torch.cholesky_solve((means - centre).T * shares, factor).T
    return Linear(weights, shares - weights @ centre)


def _reflected(spread: Tensor) -> Tensor:
    """Blanked products give a few directions a negative variance. They get the positive one."""
    values, directions = torch.linalg.eigh(spread)
    return (directions * values.abs()) @ directions.T


def _has_eigenvalue_below(matrix: Tensor, limit: float | Tensor) -> bool:
    shifted = matrix.clone()
    shifted.diagonal().sub_(limit)
    return bool(torch.linalg.cholesky_ex(shifted).info)


def _weighted_products(classes: Sequence[Arrays], weights: Tensor) -> Tensor:
    total = torch.zeros_like(classes[0]["products"], dtype=torch.float64)
    for one, weight in zip(classes, weights.tolist(), strict=True):
        total.add_(one["products"], alpha=weight)
    return symmetric(total)
