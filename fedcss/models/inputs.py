"""A view's images and label maps as tensors, decoded once for all runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedcss.core.labels import BACKGROUND, IGNORE
from fedcss.core.payloads import Arrays
from fedcss.core.seeds import digest
from fedcss.core.version import code_digest
from fedcss.data.combined import Combined
from fedcss.data.source import Source, reading_key
from fedcss.data.view import Example, View
from fedcss.store.cache import cached, cached_rows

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


def own_label_maps(view: View, classes: Sequence[str]) -> Iterator[NDArray[np.uint8]]:
    """Yield each example's label map at its image's own size.

    The cache holds runs of equal labels, with all of an image's classes, so it serves every step.
    """
    whole = [Example(example.item, example.item.classes) for example in view.examples]

    def encode() -> Arrays:
        arrays = {}
        for at, example in enumerate(whole):
            painted = view.label_map(example, (BACKGROUND, *example.classes))
            flat = painted.ravel()
            ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), len(flat) - 1)
            runs = np.stack([flat[ends], np.diff(ends, prepend=-1)], 1)
            arrays[str(at)] = torch.from_numpy(np.vstack([painted.shape, runs]).astype(np.int32))
        return arrays

    items = [(example.item.masked, example.item.classes) for example in whole]
    stored = cached("own-labels", digest(_decoding(view.source), view.digests(), items), encode)
    for at, example in enumerate(view.examples):
        labels = np.full(IGNORE + 1, IGNORE, np.uint8)
        labels[: len(example.item.classes) + 1] = 0
        for name in example.classes:
            labels[example.item.classes.index(name) + 1] = classes.index(name)
        rows = stored[str(at)].numpy()
        yield labels[rows[1:, 0]].repeat(rows[1:, 1]).reshape(rows[0])


def _decoding(source: Source) -> str:
    """All that decides an image's pixels and labels, apart from its files."""
    readers = source.parts.values() if isinstance(source, Combined) else [source]
    keys = sorted(set(map(reading_key, readers)))
    return digest(source.image_size, code_digest(View.__module__), keys, _decoder_versions())


@cache
def _decoder_versions() -> list[str]:
    return [version(package) for package in DECODERS]
