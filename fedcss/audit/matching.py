"""From the scores of images to two samples, of members and others, that differ in nothing else.

A score depends on more than membership: on the class, the site, and the number of images that it
is a mean of. If one side had more of an easy class, a model that leaks nothing would seem to leak.
So units are sorted into strata that agree in all of that, and both sides get one mix of strata.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedcss.audit.case import MembershipScore, lot

Unit = Literal["image", "group"]
Scores = NDArray[np.float64]
Key = TypeVar("Key", bound=Hashable)


class Sample(NamedTuple):
    """The scores of some independent units, either all members or all non-members."""

    scores: Scores
    weights: Scores
    """The weight of each score. They add up to 1."""

    @property
    def size(self) -> float:
        """Kish's effective size: so many units of equal weight would say as much."""
        return round(1 / float(self.weights @ self.weights), 6) if len(self.weights) else 0


class Stratum(NamedTuple):
    """The scores of units that differ only in their membership."""

    members: list[float]
    others: list[float]


def stratified(membership_scores: Iterable[MembershipScore], unit: Unit) -> list[Stratum]:
    """One score a group, so that they are independent: its mean, or one image's at random.

    A stratum that lacks members or non-members offers no comparison, and is left out.
    """
    strata: dict[Hashable, Stratum] = defaultdict(lambda: Stratum([], []))
    for group in grouped_by(
        membership_scores, lambda scored_image: scored_image.item.group
    ).values():
        images = list(grouped_by(group, lambda scored_image: scored_image.item.id).values())
        size = _size_band(len(images))
        if unit == "image":
            images = [min(images, key=lambda image: lot(image[0].item.id, "image", 2**30))]
        kinds = frozenset(
            (one.site, one.context, name)
            for image in images
            for one in image
            for name in one.item.classes
        )
        stratum = strata[kinds, size]
        side = stratum.members if group[0].member else stratum.others
        side.append(fmean(fmean(one.score for one in image) for image in images))
    return [stratum for stratum in strata.values() if stratum.members and stratum.others]


def matched(strata: Sequence[Stratum]) -> tuple[Sample, Sample]:
    """Return the members and the non-members, weighted to have the same mix of strata.

    A stratum of m members and n others weighs mn / (m + n) on both sides.
    """
    shares = np.array([1 / (1 / len(members) + 1 / len(others)) for members, others in strata])

    def sample(parts: list[list[float]]) -> Sample:
        sizes = np.array([len(part) for part in parts], dtype=int)
        scores = np.array([score for part in parts for score in part])
        return Sample(scores, np.repeat(shares / shares.sum() / sizes, sizes))

    return sample([one.members for one in strata]), sample([one.others for one in strata])


def shuffled(strata: Sequence[Stratum], seed: int) -> list[Stratum]:
    """The same scores with membership drawn afresh within each stratum."""
    random, mixed = np.random.default_rng(seed), []
    for members, others in strata:
        scores = random.permutation([*members, *others]).tolist()
        mixed.append(Stratum(scores[: len(members)], scores[len(members) :]))
    return mixed


def grouped_by(
    membership_scores: Iterable[MembershipScore], key: Callable[[MembershipScore], Key]
) -> dict[Key, list[MembershipScore]]:
    parts = defaultdict(list)
    for scored_image in membership_scores:
        parts[key(scored_image)].append(scored_image)
    return parts


def _size_band(images: int) -> int:
    """Groups of 1, 2 and 3 images are told apart, and then those of 4 to 7, 8 to 15, and so on."""
    return images if images < 4 else images.bit_length() + 1
