"""The Bayesian classifier on per-feature Gaussian mixtures (Yang et al., MICCAI 2021)."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, PositiveFloat

from fedcss import learning
from fedcss.core.payloads import Arrays, Kind
from fedcss.method.classification.base import StatisticsMethod
from fedcss.scenario.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

FIELDS = ("means", "stds", "counts")
FEWEST_IMAGES = 3
"""A number that rests on one or two images gives their values away."""


class GMM(StatisticsMethod):
    """Sites send the means, standard deviations and count of each class, and nothing else."""

    uploads = (Kind("mixtures", {field: f"*/{field}" for field in FIELDS}, per_class=True),)

    components: Annotated[int, Field(ge=1, le=16)] = 2
    variance_floor: PositiveFloat = 0.002
    """Added to every variance, after division by the number of features."""
    priors: Literal["counts", "uniform"] = "counts"

    def summarise(self, features: "Tensor", settings: Settings) -> Arrays:
        floor = self.variance_floor / features.shape[1]
        support = min(FEWEST_IMAGES, settings.privacy.min_count)
        means, stds, _ = learning.fit_releasable_mixtures(features, self.components, floor, support)
        counts = features.new_tensor([len(features)]).long()
        return {"means": means[None], "stds": stds[None], "counts": counts}

    def join(self, summaries: Iterable[Arrays]) -> Arrays:
        """Stack the sites' fits, sorted by their content."""
        import torch

        fits = [fit for one in summaries for fit in zip(*map(one.__getitem__, FIELDS), strict=True)]
        fits.sort(key=lambda fit: [array.numpy().tobytes() for array in fit])
        return {field: torch.stack([fit[at] for fit in fits]) for at, field in enumerate(FIELDS)}

    def score(self, features: "Tensor", summary: Arrays) -> "Tensor":
        likelihood = learning.log_likelihood(features, learning.pool_mixtures(**summary))
        prior = summary["counts"].sum().double().log().item() if self.priors == "counts" else 0
        return likelihood + prior
