"""The Gaussian mechanism. Its noise comes from a key in `private/`, never from the seed."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from fedcss.core.payloads import Arrays, Kind
from fedcss.core.seeds import digest
from fedcss.scenario.settings import DifferentialPrivacy

GROUPS_SCALE = 0.5
"""The share of the budget that goes to a count of groups, beside the scales of a kind's fields."""


@dataclass(frozen=True)
class Mechanism:
    """A site's source of privacy noise for one request. Draw from `stream`, never from the seed."""

    dp: DifferentialPrivacy
    noise_multiplier: float
    secret: str
    request: str = ""
    """A digest of what the site is asked. Another request gets other noise."""
    drawn: list[object] = field(default_factory=list)
    """The purposes for which noise has been drawn so far."""

    def stream(self, *purpose: object) -> np.random.Generator:
        """Return the secret generator for one purpose.

        It is NumPy's, which takes all 256 bits of a seed, where torch's would take 32.
        """
        self.drawn.append(purpose)
        hashed = hashlib.sha256(f"{self.secret}{self.request}{digest(*purpose)}".encode())
        return np.random.default_rng(int.from_bytes(hashed.digest()))


def noisy(array: Tensor, std: float, random: np.random.Generator) -> Tensor:
    return array + torch.from_numpy(np.asarray(random.normal(0, std, tuple(array.shape)))).to(array)


def noise_std(kind: Kind, name: str, noise_multiplier: float) -> float:
    """Return the standard deviation of the noise on one field of a message.

    The fields together are one release, whose sensitivity is the norm of their scales.
    """
    return noise_multiplier * math.hypot(*kind.scales.values()) / kind.scales[name]


def with_groups(kind: Kind) -> Kind:
    """A kind with a field `groups` beside each of its fields of `counts`."""
    fields = {
        name.replace("counts", "groups"): pattern.replace("counts", "groups")
        for name, pattern in kind.fields.items()
        if pattern.endswith("/counts")
    } or {"groups": "*/groups"}
    scales = dict.fromkeys(fields, GROUPS_SCALE)
    return replace(kind, fields={**fields, **kind.fields}, scales={**scales, **kind.scales})


def noisy_sums(
    arrays: Arrays, kind: Kind, noise_multiplier: float, random: np.random.Generator
) -> Arrays:
    return {
        name: noisy(
            arrays[name], noise_std(kind, str(kind.field_of(name)), noise_multiplier), random
        )
        for name in sorted(arrays)
    }


def clipped(weights: Arrays, model: Arrays, bound: float) -> Arrays:
    """Shorten a site's change to the model's weights, so that its norm is at most `bound`."""
    changes = {name: a - model[name].to(a) for name, a in weights.items() if name != "count"}
    length = math.hypot(*(change.double().norm().item() for change in changes.values()))
    share = min(1, bound / (length + 1e-6 * bound))
    return weights | {name: model[name].to(c) + share * c for name, c in changes.items()}


def noisy_mean(
    uploads: Iterable[Arrays],
    model: Arrays,
    sites: int,
    mechanism: Mechanism,
    random: np.random.Generator,
) -> Arrays:
    """DP-FedAvg: each array of `model`, moved by the mean change over a fixed number of sites."""
    changes = {name: torch.zeros_like(array) for name, array in sorted(model.items())}
    for upload in uploads:
        for name in changes.keys() & upload.keys():
            changes[name] += int(upload["count"]) * (upload[name] - model[name])
    std = mechanism.noise_multiplier * mechanism.dp.clip
    moved = {name: model[name] + noisy(c, std, random) / sites for name, c in changes.items()}
    return moved | {"count": torch.tensor(1)}
