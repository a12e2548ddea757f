"""A view's images and label maps as tensors, decoded once for all runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version

import torch
from torch import Tensor

from fedcss.core.seeds import digest
from fedcss.core.version import code_digest
from fedcss.data.combined import Combined
from fedcss.data.source import Source, reading_key
from fedcss.data.view import View
from fedcss.store.cache import cached_rows

DECODERS = ("pillow", "tifffile", "imagecodecs", "numpy")


def rows_of(view: View, topic: str, key: object, compute: Callable[[View], Tensor]) -> Tensor:
    """A row for each image of a view that is not empty. Only new images are computed."""
    if view.passing:
        return compute(view)
    key = digest(key, _decoding(view.source))
    return cached_rows(topic, key, view.site, view.digests(), lambda at: compute(view.take(at)))


def images_of(view: View) -> Tensor:
    """(examples, 3, height, width), for a view that is not empty."""
    if view.corruption:
        clean = images_of(replace(view, corruption=None, passing=False))
        return torch.from_numpy(view.corrupted(clean.numpy()))
    return rows_of(view, "images", None, lambda part: torch.from_numpy(part.images()))


def label_maps_of(view: View, classes: Sequence[str]) -> Tensor:
    """(examples, height, width), for a view that is not empty."""

    def paint(positions: list[int]) -> Tensor:
        return torch.from_numpy(view.take(positions).label_maps(classes))

    key = _decoding(view.source)
    return cached_rows("label-maps", key, view.site, view.label_digests(classes), paint)


def _decoding(source: Source) -> str:
    """All that decides an image's pixels and labels, apart from its files."""
    readers = source.parts.values() if isinstance(source, Combined) else [source]
    keys = sorted(set(map(reading_key, readers)))
    return digest(source.image_size, code_digest(View.__module__), keys, _decoder_versions())


@cache
def _decoder_versions() -> list[str]:
    return [version(package) for package in DECODERS]
