"""A view's images and label maps as tensors, decoded once for all runs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedcss.core.seeds import digest
from fedcss.data.view import View
from fedcss.learning.device import versions
from fedcss.store.cache import cached_rows


def images_of(view: View) -> Tensor:
    """(examples, 3, size, size), for a view that is not empty."""

    def decode(positions: list[int]) -> Tensor:
        return torch.from_numpy(view.take(positions).images())

    return cached_rows("images", _key(view), view.site, view.digests(), decode)


def label_maps_of(view: View, classes: Sequence[str]) -> Tensor:
    """(examples, size, size), for a view that is not empty."""

    def paint(positions: list[int]) -> Tensor:
        return torch.from_numpy(view.take(positions).label_maps(classes))

    return cached_rows("label-maps", _key(view), view.site, view.label_digests(classes), paint)


def _key(view: View) -> str:
    return digest(view.source.image_size, versions())
