"""The minimum-count rule. It is a heuristic against singling out a patient, not a guarantee."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fedcss.core.labels import ALL, class_key
from fedcss.core.payloads import Arrays

if TYPE_CHECKING:
    from torch import Tensor

FEWEST_IMAGES = 3
"""A number that rests on one or two images gives their values away."""


def releasable(groups: Mapping[str, float], min_count: int) -> list[str]:
    """The classes that enough groups stand behind."""
    return [name for name, count in groups.items() if count >= min_count]


def counted_for(array: str) -> str:
    """The key of the class that an array is about, or that of `all` if it is about a whole site."""
    return array.partition("/")[0] if array.startswith(class_key("")) else class_key(ALL)


def withhold_small_classes(arrays: Arrays, groups: Mapping[str, float], min_count: int) -> Arrays:
    """Keep only the arrays that rest on enough groups."""
    allowed = {class_key(name) for name in releasable(groups, min_count)}
    return {name: array for name, array in arrays.items() if counted_for(name) in allowed}


def least_support(min_count: int) -> int:
    """Return the fewest images that any released number may rest on."""
    return min(FEWEST_IMAGES, min_count)


def without_rare_features(features: "Tensor", min_count: int) -> "Tensor":
    """Blank each feature that is non-zero in too few of the (images, features)."""
    return features * (features.count_nonzero(0) >= least_support(min_count))
