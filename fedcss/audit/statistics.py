"""Membership tests on shared class statistics.

The observer's knowledge of the population comes from held-out images. Groups are split into folds,
and each fold is judged by the others, so that no image is ever compared with itself.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from sklearn.covariance import ledoit_wolf
from torch import Tensor

from fedcss.audit.case import Case, MembershipScore, lot
from fedcss.audit.releases import Features, Placed, Release
from fedcss.core.payloads import Arrays
from fedcss.stats import mixtures
from fedcss.stats.moments import symmetric

TRACING, LIKELIHOOD_RATIO = "tracing", "mixture likelihood ratio"
CROSS_FITTED = (TRACING, LIKELIHOOD_RATIO)
"""The tests in which the non-members are each other's references."""
FOLDS = 5
FEWEST_REFERENCES = 3
MOST_EVIDENCE = 2.0
"""In nats for one feature, so that a few outlying features do not drown the rest."""


@dataclass(frozen=True)
class StatisticsTests:
    """Membership tests on class statistics, which lean towards the images behind them."""

    case: Case
    features: Features

    def membership_scores(self, releases: Sequence[Release]) -> Iterator[MembershipScore]:
        for number, (release, others) in enumerate(
            zip(releases, self._non_members(releases), strict=True)
        ):
            yield from self._judge(release, others, number)

    def _non_members(self, releases: Sequence[Release]) -> list[list[Placed]]:
        """The non-members of each release. Like a member, each is judged against only one.

        A class may arrive at a site twice, and a mean of two scores would vary less than one does.
        """
        fitting = defaultdict[Hashable, dict[int, None]](dict)
        for number, release in enumerate(releases):
            for site, item in release.members:
                fitting[release.label, site, self.case.selections(site, item)][number] = None
        assigned: list[list[Placed]] = [[] for _ in releases]
        for label in dict.fromkeys(release.label for release in releases):
            for site, item in self._held_out(label, list(self.case.client_data)):
                if numbers := list(fitting[label, site, self.case.selections(site, item)]):
                    assigned[numbers[lot(item.group, "release", len(numbers))]].append((site, item))
        return assigned

    def _judge(
        self, release: Release, others: Sequence[Placed], number: int
    ) -> Iterator[MembershipScore]:
        images = [*release.members, *others]
        features = self.features.of(images)
        folds = torch.tensor([lot(item.group, "fold", FOLDS) for _, item in images])
        scores: dict[str, Tensor] = defaultdict(
            lambda: torch.full((len(images),), torch.nan).double()
        )
        for fold in folds.unique().tolist():
            reference, judged = self._reference(release, fold), features[folds == fold]
            if len(reference) < FEWEST_REFERENCES:
                continue
            mean, precision = released_mean(release.summary), self._precisions[fold]
            scores[TRACING][folds == fold] = tracing(
                judged, mean, len(release.members), reference, precision
            )
            if "means" in release.summary:
                scores[LIKELIHOOD_RATIO][folds == fold] = likelihood_ratio(
                    judged, release.summary, reference
                )
        if "products" in release.summary and len(release.members) < features.shape[1]:
            scores["column space"] = closeness(
                features, release.summary["products"], len(release.members)
            )
        for test, values in scores.items():
            for at, ((site, item), score) in enumerate(zip(images, values.tolist(), strict=True)):
                member, context = at < len(release.members), self.case.selections(site, item)
                yield MembershipScore(
                    test, site, release.label, item, member, score, (number, context)
                )

    def _held_out(self, label: str, sites: Sequence[str]) -> list[Placed]:
        return [(site, i) for site in sites for i in self.case.held_out(site) if label in i.classes]

    def _reference(self, release: Release, fold: int) -> Tensor:
        """From the release's own sites if they have enough, and else from all."""
        for sites in (release.sites, list(self.case.client_data)):
            images = self._outside(fold, self._held_out(release.label, sites))
            if len(images) >= FEWEST_REFERENCES:
                break
        return self.features.of(images)

    def _outside(self, fold: int, images: Sequence[Placed]) -> list[Placed]:
        return [one for one in images if lot(one[1].group, "fold", FOLDS) != fold]

    @cached_property
    def _precisions(self) -> list[Tensor]:
        """For each fold, the inverse of the shrunk covariance within sites and classes."""
        cells = [
            self._held_out(c, [s])
            for c in self.case.steps[-1].classes
            for s in self.case.client_data
        ]
        precisions = []
        for fold in range(FOLDS):
            parts = [self.features.of(self._outside(fold, cell)) for cell in cells]
            residuals = torch.cat([part - part.mean(0) for part in parts])
            covariance = torch.eye(residuals.shape[1], dtype=torch.float64) * 1e-9
            if len(residuals) > 1:
                covariance += torch.from_numpy(
                    ledoit_wolf(residuals.float().numpy(), assume_centered=True)[0]
                )
            precisions.append(torch.linalg.inv(covariance))
        return precisions


def released_mean(summary: Arrays) -> Tensor:
    if "sums" in summary:
        return summary["sums"].double() / summary["counts"].clamp_min(1)
    pooled = mixtures.pool_mixtures(**summary)
    return (pooled.means * pooled.weights).sum(0).double()


def tracing(
    features: Tensor, mean: Tensor, members: int, reference: Tensor, precision: Tensor
) -> Tensor:
    """How far each image leans the way that the mean does, in standard errors of a non-member's."""
    centred = features - reference.mean(0)
    weighted = centred @ precision
    distances = (weighted * centred).sum(1)
    shared_error = distances.mean() / (len(reference) + 1)
    spread = (distances * (1 / members + 1 / len(reference))).sqrt().clamp_min(1e-12)
    return (weighted @ (mean - reference.mean(0)) - shared_error) / spread


def likelihood_ratio(features: Tensor, summary: Arrays, reference: Tensor) -> Tensor:
    """Score how much better the released mixtures fit each image than ones fitted to others."""
    released = mixtures.pool_mixtures(**summary)
    floor = released.stds.min().item() ** 2
    fitted = mixtures.fit_mixtures(reference, summary["means"].shape[1], floor)
    ratios = mixtures.log_densities(features, released) - mixtures.log_densities(features, fitted)
    scores = ratios.clamp(-MOST_EVIDENCE, MOST_EVIDENCE).sum(1)
    return (scores - scores.mean()) / scores.std(correction=0).clamp_min(1e-12)


def closeness(features: Tensor, products: Tensor, members: int) -> Tensor:
    """Score how near each image is to the column space of a second moment.

    A second moment of fewer images than features has every member in that space.
    """
    moment = symmetric(products.double())
    used = moment.diagonal() != 0  # A feature that was blanked says nothing.
    features, directions = (
        features[:, used],
        torch.linalg.eigh(moment[used][:, used])[1][:, -members:],
    )
    return -(features - features @ directions @ directions.T).norm(dim=1).clamp_min(1e-12).log()
