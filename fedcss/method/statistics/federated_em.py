"""EM across sites: each round is one iteration, on sums that add. It equals EM on pooled images."""

from collections.abc import Iterable

import torch

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, Payload, added, by_class, flatten
from fedcss.learning import mixtures
from fedcss.learning.moments import moments
from fedcss.method.classification.base import FeatureClassifier
from fedcss.method.protocol import Turn
from fedcss.method.statistics.base import FrozenMethod
from fedcss.method.statistics.halves import StatisticsServer, StatisticsSite
from fedcss.privacy.min_count import least_support, without_rare_features
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

ESTIMATE = "estimate:"
"""The prefix of the mixtures that are being fitted."""


class ExpectationSite(StatisticsSite):
    """The first round has no estimate to go by, and gives every image to one component."""

    def __init__(self, method: FeatureClassifier, turn: Turn) -> None:
        super().__init__(method, turn)
        self.min_count = turn.settings.privacy.min_count

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        estimates, sums = by_class(model), {}
        for name, features, weights in self.classes(model):
            key, features = class_key(name), without_rare_features(features, self.min_count)
            if not round_index:
                sums[key] = moments(features, weights, ("squares",))
            elif estimate := estimates.get(ESTIMATE + key):
                support = least_support(self.min_count)
                sums[key] = mixtures.expectation(features, mixtures.Mixtures(**estimate), support)
        return Payload(self.method.sends(self.turn.settings)[0].name, flatten(sums))


class MaximisationServer(StatisticsServer):
    def __init__(
        self, method: FrozenMethod, settings: Settings, components: int, floor: float, learn: bool
    ) -> None:
        super().__init__(method, settings)
        self.components, self.floor, self.learn_weights = components, floor, learn

    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        for key, sums in by_class(added(upload.arrays for upload in uploads)).items():
            if sums["counts"].sum() > 0:
                model = model | self._iterate(by_class(model), key, sums, round_index)
        if round_index + 1 < self.method.rounds(self.settings, step):
            return model
        return super().aggregate(*self._finished(model), step, round_index)

    def _iterate(
        self, known: dict[str, Arrays], key: str, sums: Arrays, round_index: int
    ) -> Arrays:
        floor = self.floor / sums["sums"].shape[-1]
        if round_index:
            previous = mixtures.Mixtures(**known[ESTIMATE + key])
            fitted = mixtures.maximisation(sums, previous, floor, self.learn_weights)
            return flatten({ESTIMATE + key: fitted._asdict()})
        start = mixtures.starting_mixtures(sums, self.components, floor)
        return flatten({ESTIMATE + key: start._asdict(), f"size:{key}": {"counts": sums["counts"]}})

    def _finished(self, model: Arrays) -> tuple[Arrays, list[Payload]]:
        """The model without the estimates, and each of them as if one site had sent it."""
        known, fits = by_class(model), {}
        for key in (name.removeprefix(ESTIMATE) for name in known if name.startswith(ESTIMATE)):
            fields = ("means", "stds", *["weights"] * self.learn_weights)
            fits[key] = {field: known[ESTIMATE + key][field][None].float() for field in fields}
            fits[key]["counts"] = known[f"size:{key}"]["counts"].round().to(torch.int64)
        rest = {name: a for name, a in model.items() if not name.startswith((ESTIMATE, "size:"))}
        return rest, [Payload("mixtures", flatten(fits))]
