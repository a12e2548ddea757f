"""Which images of a catalogue are copies, near-duplicates or neighbouring frames of each other."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from fedcss.core.labels import Task
from fedcss.data.fingerprints import Bytes, Fingerprints
from fedcss.data.near_duplicates import BLOCK, Pairs, candidate_pairs, similar_pairs
from fedcss.data.sequences import consecutive_frames, natural_order
from fedcss.data.source import Item

LOSSY = (".jpg", ".jpeg", ".jfif", ".webp")
COMPRESSION_ERROR = 2
"""Compression moves the pixels of a thumbnail by at most this many grey levels on average."""
SAME_GRAIN = 0.35
"""Compression leaves at least this much of the correlation between two files' finest detail."""


Links = Sequence[tuple[str, str]]
"""Pairs of item ids, or of pictures."""


@dataclass(frozen=True)
class Likeness:
    """What comparing all images has shown. A picture is known by the digest of its pixels."""

    pictures: Mapping[str, str]
    """Each item's picture, by item id. An item without an image file has none."""
    recompressed: Links
    """The pairs of pictures of which one is the other, saved again with loss."""
    similar: Links
    """The near-duplicates, with the most similar pair first."""
    consecutive: Links
    """The pairs that seem to be frames of one video."""

    @classmethod
    def of(cls, items: Sequence[Item], prints: Fingerprints, pairs: Mapping[str, Pairs]) -> Self:
        """Build it from what `compare` returned for the same items."""
        names = [digest.hex() for digest in prints["digest"].tolist()]
        links = {kind: [(names[a], names[b]) for a, b in pairs[kind].tolist()] for kind in pairs}
        return cls({item.id: name for item, name in zip(items, names, strict=True)}, **links)

    def pairs(self, items: Iterable[Item], *kinds: Links) -> Links:
        """Pair the ids of the items that show one picture, or two that one of `kinds` links."""
        first: dict[str, str] = {}
        pairs = []
        for item in items:
            picture = self.pictures.get(item.id)
            if picture and first.setdefault(picture, item.id) != item.id:
                pairs.append((first[picture], item.id))
        for kind in kinds:
            pairs += [(first[a], first[b]) for a, b in kind if a in first and b in first]
        return pairs


def compare(
    items: Sequence[Item], prints: Fingerprints, task: Task, decode: Callable[[Item], Image.Image]
) -> dict[str, Pairs]:
    """Find each kind of link that a Likeness has, as positions among the items."""
    distinct = np.sort(np.unique(prints["digest"], return_index=True)[1])
    thumbnails = prints["grey"][distinct]
    candidates = candidate_pairs(thumbnails)
    suspects = distinct[_closest_within_compression_error(thumbnails, candidates)]
    confirmed = [_recompressed(items[a], items[b], decode) for a, b in suspects]
    runs = _in_file_order(items, task)
    videos = [run[consecutive_frames(prints["colours"][run])] for run in runs]
    return {
        "recompressed": suspects[np.array(confirmed, bool)],
        "similar": distinct[similar_pairs(thumbnails, candidates)],
        "consecutive": np.concatenate([np.empty((0, 2), np.int64), *videos]),
    }


def _in_file_order(items: Sequence[Item], task: Task) -> list[NDArray[np.int64]]:
    """The positions of each source's ungrouped images, sorted by file name.

    In classification each class is taken alone, since images of one class look alike anyway.
    """
    runs = defaultdict(list)
    for at, item in enumerate(items):
        if not has_group(item):
            runs[item.origin, item.classes if task == "classification" else ()].append(at)
    return [
        np.array(sorted(run, key=lambda at: natural_order(items[at].files[0])))
        for run in runs.values()
    ]


def has_group(item: Item) -> bool:
    """Whether the data give the item a group. One without is its own group, under its id."""
    return item.group != item.id or bool(item.columns.get("group"))


def _closest_within_compression_error(thumbnails: Bytes, candidates: Pairs) -> Pairs:
    """For each image, the candidate that differs least, if compression could explain that."""
    errors = np.empty(len(candidates))
    for start in range(0, len(candidates), BLOCK):
        first, second = thumbnails[candidates[start : start + BLOCK].T].astype(np.int16)
        errors[start : start + BLOCK] = abs(first - second).mean((1, 2))
    order = np.argsort(errors, kind="stable")
    close = candidates[order[errors[order] <= COMPRESSION_ERROR]]
    return close[np.unique(close[:, 1], return_index=True)[1]]


def _recompressed(one: Item, other: Item, decode: Callable[[Item], Image.Image]) -> bool:
    """Whether one file is the other saved again with loss.

    Two shots of one scene look the same too, but each has a grain of its own.
    """
    if not any(Path(item.files[0]).suffix.lower() in LOSSY for item in (one, other)):
        return False
    images = [decode(item).convert("L") for item in (one, other)]
    if images[0].size != images[1].size:
        return False
    first, second = (np.asarray(image.reduce(8), np.int16) for image in images)
    if abs(first - second).max() > 2 * COMPRESSION_ERROR:
        return False
    first, second = (
        np.sign(np.asarray(image, np.int16) - np.asarray(image.filter(ImageFilter.BoxBlur(1))))
        for image in images
    )
    lengths = np.sqrt(np.count_nonzero(first) * np.count_nonzero(second))
    return bool((first * second).sum() > SAME_GRAIN * lengths)
