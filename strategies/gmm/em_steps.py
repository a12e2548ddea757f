"""The two halves of an iteration of federated EM: expectation at the sites, then maximisation."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, Payload, added, by_class, flatten
from fedcss.method.classification.base import FeatureClassifier
from fedcss.method.protocol import ClientContext
from fedcss.method.statistics.base import FrozenMethod
from fedcss.method.statistics.client import StatisticsClient
from fedcss.method.statistics.server import StatisticsServer
from fedcss.privacy.min_count import least_support
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.stats import mixtures
from fedcss.stats.moments import moments

ESTIMATE = "estimate:"
"""The prefix of the mixtures that are being fitted."""
COUNTED = f"{ESTIMATE}counted"
"""The model has an array of this name between the two exchanges of a round."""


class ExpectationClient(StatisticsClient):
    """It sends the sums that each component explains of the site's images.

    The first round has no estimate to go by, and gives every image to one component.
    """

    def __init__(self, method: FeatureClassifier, context: ClientContext) -> None:
        super().__init__(context, method.uploads[0], method.summary)
        self.counts_first = method.counts_first(context.settings)

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        settings, estimates, sums = self.context.settings, by_class(model), {}
        counting = self.counts_first and COUNTED not in model
        for name, features, weights in self.classes(model):
            estimate = estimates.get(ESTIMATE + class_key(name), {})
            if "rare" in estimate:
                features = features * ~estimate["rare"].to(features.device)
            if round_index and "means" not in estimate:
                continue
            if counting:
                sums[class_key(name)] = _counts(features, estimate)
            elif COUNTED in model and "support" not in estimate:
                continue
            elif round_index:
                least = least_support(settings.privacy.min_count)
                sums[class_key(name)] = mixtures.expectation(
                    features, _mixtures(estimate), least, estimate.get("support")
                )
            else:
                sums[class_key(name)] = moments(features, weights, ("squares",))
        # A class that has no estimate was withheld in the first round, and is not named again.
        groups = {c: n for c, n in self.context.view.group_counts().items() if class_key(c) in sums}
        return Payload(self.kind.name, flatten(sums), groups)


def _mixtures(estimate: Arrays) -> mixtures.Mixtures:
    return mixtures.Mixtures(*(estimate[field] for field in mixtures.Mixtures._fields))


def _counts(features: Tensor, estimate: Arrays) -> Arrays:
    """The class's images, and the non-zero values that each component explains."""
    if "means" in estimate:
        fitted = mixtures.Mixtures(*(a.to(features.device) for a in _mixtures(estimate)))
        support = mixtures.supports(features.double(), fitted)[1]
    else:
        support = features.count_nonzero(0).double()
    return {"counts": torch.tensor([len(features)], dtype=torch.float64), "support": support.cpu()}


class MaximisationServer(StatisticsServer):
    """It fits the mixtures to the sites' sums, and adds them to the model as the step ends."""

    def __init__(
        self,
        method: FrozenMethod,
        settings: Settings,
        stack: Callable[[Iterable[Arrays]], Arrays],
        components: int,
        floor: float,
        learn: bool,
    ) -> None:
        super().__init__(settings, method.uploads[0], stack)
        self.method = method
        self.components, self.floor, self.learn_weights = components, floor, learn
        self.support = least_support(settings.privacy.min_count)

    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        totals = by_class(added(self.statistics(uploads)))
        totals = {key: sums for key, sums in totals.items() if sums["counts"].sum() > 0}
        if self.method.counts_first(self.settings) and COUNTED not in model:
            return model | self._counted(totals, round_index)
        for key, sums in totals.items():
            model = model | self._iterate(by_class(model), key, sums, round_index)
        model = {n: a for n, a in model.items() if n != COUNTED and not n.endswith("/support")}
        if round_index + 1 < self.method.rounds(self.settings, step):
            return model
        return self.joined(*self._finished(model))

    def _counted(self, totals: dict[str, Arrays], round_index: int) -> Arrays:
        """What the sites need for the second exchange. A rare feature is blanked for good."""
        counts = {ESTIMATE + key: {"support": sums["support"]} for key, sums in totals.items()}
        if not round_index:
            for one in counts.values():
                one["rare"] = one["support"] < self.support
        return flatten(counts) | {COUNTED: torch.ones(1)}

    def _iterate(
        self, known: dict[str, Arrays], key: str, sums: Arrays, round_index: int
    ) -> Arrays:
        floor = self.floor / sums["sums"].shape[-1]
        if round_index:
            previous = _mixtures(known[ESTIMATE + key])
            fitted = mixtures.maximisation(sums, previous, floor, self.learn_weights, self.support)
            return flatten({ESTIMATE + key: fitted._asdict()})
        start = mixtures.starting_mixtures(sums, self.components, floor)
        return flatten({ESTIMATE + key: start._asdict(), f"size:{key}": {"counts": sums["counts"]}})

    def _finished(self, model: Arrays) -> tuple[Arrays, list[Arrays]]:
        """The model without the estimates, and each of them as if one site had sent it."""
        known, fits = by_class(model), {}
        for key in (name.removeprefix(ESTIMATE) for name in known if name.startswith(ESTIMATE)):
            fields = mixtures.Mixtures._fields if self.learn_weights else ("means", "stds")
            fits[key] = {field: known[ESTIMATE + key][field][None].float() for field in fields}
            fits[key]["counts"] = known[f"size:{key}"]["counts"].round().to(torch.int64)
        rest = {name: a for name, a in model.items() if not name.startswith((ESTIMATE, "size:"))}
        return rest, [flatten(fits)]
