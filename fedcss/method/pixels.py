"""A view's images and label maps as tensors, decoded once for all runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fedcss.core.seeds import digest
from fedcss.data.view import View
from fedcss.learning.device import versions
from fedcss.store.cache import cached_rows


def rows_of(view: View, topic: str, key: object, compute: Callable[[View], Tensor]) -> Tensor:
    """A row for each image of a view that is not empty. Only new images are computed."""
    if view.passing:
        return compute(view)
    key = digest(key, view.source.image_size, versions())
    return cached_rows(topic, key, view.site, view.digests(), lambda at: compute(view.take(at)))


def images_of(view: View) -> Tensor:
    """(examples, 3, size, size), for a view that is not empty."""
    if view.corruption:
        clean = images_of(replace(view, corruption=None, passing=False))
        return torch.from_numpy(view.corrupted(clean.numpy()))
    return rows_of(view, "images", None, lambda part: torch.from_numpy(part.images()))


def label_maps_of(view: View, classes: Sequence[str]) -> Tensor:
    """(examples, size, size), for a view that is not empty."""

    def paint(positions: list[int]) -> Tensor:
        return torch.from_numpy(view.take(positions).label_maps(classes))

    key = digest(view.source.image_size, versions())
    return cached_rows("label-maps", key, view.site, view.label_digests(classes), paint)
