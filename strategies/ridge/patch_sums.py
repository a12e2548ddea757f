"""A site's sums over patches, in which no number rests on too few frames."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor

from fedcss.core.labels import ALL, BACKGROUND
from fedcss.core.payloads import Arrays, added
from fedcss.device import device
from fedcss.stats.moments import moments, triangle

SUMS = ("counts", "sums", "products")


class Region:
    """The sums of some patches, and how many frames each product rests on, up to `least`."""

    def __init__(self, width: int, least: int) -> None:
        self.least = least
        self.sums = moments(torch.empty(0, width), torch.empty(0), SUMS)
        self.frames = torch.zeros(width, width, dtype=torch.uint8, device=device())

    def add(self, features: Tensor, weights: Tensor, inside: Tensor) -> None:
        """`features` is (frames, rows, columns, features), and the others lack the last."""
        for field, array in moments(features[inside], weights[inside], SUMS).items():
            self.sums[field] += array
        if self.least > 1:
            self._count(one[at] for one, at in zip(features, inside, strict=True) if at.any())

    def blanked(self, keep: Tensor) -> Arrays:
        """The sums, with zeros outside `keep`, whose diagonal stands for the features' own sums."""
        return {
            "counts": self.sums["counts"].clone(),
            "sums": self.sums["sums"] * keep.diagonal().cpu(),
            "products": self.sums["products"] * triangle(keep).cpu(),
        }

    def _count(self, frames: Iterable[Tensor]) -> None:
        """Only pairs that are still short are counted, in the row of their rarer feature."""
        short = self.frames < self.least
        rarity = short.sum(1, dtype=torch.int32)
        rows = (short & (rarity[:, None] >= rarity)).any(1).nonzero()[:, 0]
        counts = self.frames[rows].float()
        for patches in frames:
            present = patches.ne(0).float()
            counts += (present[:, rows].T @ present).clamp_(max=1)
        self.frames[rows] = counts.clamp_(max=self.least).byte()
        self.frames = torch.maximum(self.frames, self.frames.T)


class PatchSums:
    """Sums the background and each lesion apart, in new frames and in those summed before.

    The server subtracts the lesions from `all`. So it is not enough that each number that is sent
    rests on `least` frames: what is left for the background must, too.
    """

    def __init__(self, width: int, least: int) -> None:
        self.width, self.least = width, least
        self.regions: dict[tuple[str, bool], Region] = defaultdict(lambda: Region(width, least))

    def add(self, features: Tensor, weights: Tensor, members: Arrays, fresh: Tensor) -> None:
        """A frame's weight is spread over its patches."""
        patches = (weights / features.shape[1:3].numel())[:, None, None].expand(features.shape[:3])
        parts = {name: inside for name, inside in members.items() if name != ALL}
        if ALL in members:
            parts[BACKGROUND] = members[ALL] & ~torch.stack(list(parts.values())).any(0)
        for name, inside in parts.items():
            for new in (True, False):
                if (chosen := inside & (fresh == new)[:, None, None]).any():
                    self.regions[name, new].add(features, patches, chosen)

    def totals(self, names: Sequence[str], kept: Collection[str]) -> dict[str, Arrays]:
        """The sums of each name. Those that are not `kept` are zero, and are no part of `all`."""
        terms = {
            name: [moments(torch.empty(0, self.width), torch.empty(0), SUMS)] for name in names
        }
        in_background = self._enough((BACKGROUND, True))
        for (name, new), region in self.regions.items():
            if name not in (*kept, BACKGROUND):
                continue
            in_class = self._enough((name, True), (name, False))
            sums = region.blanked(self._enough((name, new)) | (in_class & in_background))
            if name != BACKGROUND:
                terms[name].append(sums)
            if new and ALL in kept:
                terms[ALL].append(sums)
        return {name: added(terms[name]) for name in names}

    def _enough(self, *keys: tuple[str, bool]) -> Tensor:
        """The products that rest on enough frames, in some regions together."""
        frames = torch.zeros(self.width, self.width, dtype=torch.uint8, device=device())
        for key in self.regions.keys() & keys:
            frames += self.regions[key].frames
        return (frames >= self.least) | (self.least == 1)


class FrameCounts:
    """The frames and the groups that show each class.

    If `bounded`, a frame is shared among its lesions, so that it adds at most 1 to their counts.
    """

    def __init__(self, names: Sequence[str], bounded: bool) -> None:
        self.bounded = bounded
        self.frames = {name: torch.zeros(1, dtype=torch.float64) for name in names}
        self.shares: dict[str, dict[str, float]] = {name: {} for name in names}

    def add(self, groups: Sequence[str], weights: Tensor, members: Arrays) -> None:
        shown = {name: inside.flatten(1).any(1).double() for name, inside in members.items()}
        lesions = sum((one for name, one in shown.items() if name != ALL), torch.zeros(1))
        for name, shares in shown.items():
            if self.bounded and name != ALL:
                shares = shares / lesions.clamp_min(1)
            self.frames[name] += weights @ shares
            for group, share in zip(groups, shares.tolist(), strict=True):
                self.shares[name][group] = max(share, self.shares[name].get(group, 0))

    def groups(self) -> dict[str, float]:
        return {name: sum(shares.values()) for name, shares in self.shares.items()}
