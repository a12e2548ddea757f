"""The Bayesian classifier on per-feature Gaussian mixtures (Yang et al., MICCAI 2021)."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, PositiveFloat

from fedcss import learning
from fedcss.core.payloads import Arrays, Kind, per_class_kind
from fedcss.method.classification.base import FeatureClassifier, StatisticsMethod
from fedcss.method.protocol import Client, ClientContext, Server
from fedcss.method.statistics.base import WHITENING, moments_kind
from fedcss.privacy.min_count import least_support
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Tensor

FIELDS = ("means", "stds", "counts")
EM_SUMS = per_class_kind("moments", ("counts", "sums", "squares", "support"), additive=True)


class GMM(StatisticsMethod):
    """Sites send the means, standard deviations and count of each class, and nothing else."""

    uploads = (per_class_kind("mixtures", FIELDS),)

    components: Annotated[int, Field(ge=1, le=16)] = 2
    variance_floor: PositiveFloat = 0.002
    """Added to every variance, after division by the number of features."""
    priors: Literal["counts", "uniform"] = "counts"
    learn_weights: bool = False
    """The components' weights are fitted too, and sent."""
    em_rounds: Annotated[int, Field(ge=0, le=100)] = 0
    """Iterations of EM across sites, in place of pooling each site's own fit."""

    def sends(self, settings: Settings) -> tuple[Kind, ...]:
        if self.em_rounds:
            return (EM_SUMS,)
        if settings.privacy.dp:
            return (moments_kind("squares"),)
        return (
            (per_class_kind("mixtures", (*FIELDS, "weights")),)
            if self.learn_weights
            else self.uploads
        )

    def receives(self, settings: Settings) -> Kind | None:
        if self.em_rounds:
            return Kind("estimates", {"whitening": f"{WHITENING}*", "mixtures": "estimate:*"})
        return super().receives(settings)

    def rounds(self, settings: Settings, step: Step) -> int:
        return 1 + self.em_rounds

    def counts_first(self, settings: Settings) -> bool:
        return bool(self.em_rounds) and least_support(settings.privacy.min_count) > 1

    def remarks(self, settings: Settings) -> Iterator[str]:
        if settings.privacy.dp:
            yield "under privacy.dp, gmm sends noisy sums and fits one Gaussian to each feature"

    def summary(self, features: "Tensor", weights: "Tensor", settings: Settings) -> Arrays:
        base = FeatureClassifier if settings.privacy.dp else StatisticsMethod
        return base.summary(self, features, weights, settings)

    def summarise(self, features: "Tensor", settings: Settings) -> Arrays:
        floor, support = (
            self.variance_floor / features.shape[1],
            least_support(settings.privacy.min_count),
        )
        fitted = learning.fit_releasable_mixtures(
            features, self.components, floor, support, learn_weights=self.learn_weights
        )
        sent = {
            name: a[None]
            for name, a in fitted._asdict().items()
            if name in FIELDS or self.learn_weights
        }
        return sent | {"counts": features.new_tensor([len(features)]).long()}

    def join(self, summaries: Iterable[Arrays]) -> Arrays:
        """Stack the sites' fits, sorted by their content. Noisy sums simply add."""
        import torch

        if "sums" in (summaries := list(summaries))[0]:
            return FeatureClassifier.join(self, summaries)
        fields = (*FIELDS, "weights") if self.learn_weights else FIELDS
        fits = [fit for one in summaries for fit in zip(*map(one.__getitem__, fields), strict=True)]
        fits.sort(key=lambda fit: [array.numpy().tobytes() for array in fit])
        return {field: torch.stack([fit[at] for fit in fits]) for at, field in enumerate(fields)}

    def score(self, features: "Tensor", summary: Arrays) -> "Tensor":
        if "sums" in summary:
            mixtures = learning.starting_mixtures(
                summary, 1, self.variance_floor / features.shape[1]
            )
        else:
            mixtures = learning.pool_mixtures(**summary)
        prior = summary["counts"].sum().double().log() if self.priors == "counts" else 0
        return learning.log_likelihood(features, mixtures) + prior

    def server(self, settings: Settings) -> Server:
        from fedcss.strategies.gmm.federated_em import MaximisationServer

        options = self.components, self.variance_floor, self.learn_weights
        return (
            MaximisationServer(self, settings, *options)
            if self.em_rounds
            else super().server(settings)
        )

    def client(self, context: ClientContext) -> Client:
        from fedcss.strategies.gmm.federated_em import ExpectationClient

        return ExpectationClient(self, context) if self.em_rounds else super().client(context)
