"""The minimum-count rule. It is a heuristic against singling out a patient, not a guarantee."""

from collections.abc import Mapping

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays


def releasable(groups: Mapping[str, int], min_count: int) -> list[str]:
    """The classes that enough groups stand behind."""
    return [name for name, count in groups.items() if count >= min_count]


def withhold_small_classes(arrays: Arrays, groups: Mapping[str, int], min_count: int) -> Arrays:
    """Keep only the per-class arrays that rest on enough groups."""
    allowed = {class_key(name) for name in releasable(groups, min_count)}
    return {name: array for name, array in arrays.items() if name.partition("/")[0] in allowed}
