"""What statistics give away with no test at all. Only counts are reported, never which class."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fedcss.audit.case import Case
from fedcss.audit.releases import Features, Release
from fedcss.core.payloads import Arrays
from fedcss.privacy.min_count import FEWEST_IMAGES
from fedcss.scenario.settings import Privacy
from fedcss.stats import mixtures


def exposures(case: Case, releases: Sequence[Release], features: Features | None) -> dict[str, Any]:
    """Count the released numbers that give images away by their form alone.

    `releases` are all that the observer can isolate, by differences between models too.
    """
    sizes, default = [release.groups for release in releases], Privacy().min_count
    found = {
        "isolated_statistics": len(sizes),
        "fewest_groups": min(sizes, default=None),
        f"under_{default}_groups": sum(size < default for size in sizes),
    }
    if features and not case.settings.privacy.dp:
        thin = [thin_numbers(one.summary, features.of(one.members)) for one in releases]
        found["means_and_components"] = sum(one.numel() for one in thin)
        found["on_one_or_two_images"] = sum(int(one.sum()) for one in thin)
    return found


def thin_numbers(summary: Arrays, features: Tensor) -> Tensor:
    """Marks each mean or component that is not blank, and yet has too few images under it."""
    if "sums" in summary:
        return (summary["sums"] != 0) & (features.count_nonzero(0) < FEWEST_IMAGES)
    if "means" not in summary:
        return torch.zeros(0)
    pooled = mixtures.Mixtures(*(array.double() for array in mixtures.pool_mixtures(**summary)))
    _, non_zero = mixtures.supports(features, pooled)
    same = (pooled.means[:, None] == pooled.means) & (pooled.stds[:, None] == pooled.stds)
    behind = (same * non_zero).sum(1)  # Components that were merged are copies of one.
    return (pooled.means != 0) & (behind.round() < FEWEST_IMAGES)
