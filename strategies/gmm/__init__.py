"""The Bayesian classifier on per-feature Gaussian mixtures (Yang et al., MICCAI 2021).

Its keys pick one of three algorithms, each in a file of its own: the paper's `local_fit`,
`federated_em` if `em_rounds` is set, and `noisy_gaussian` under differential privacy.
"""

from collections.abc import Iterator, Sequence

from fedcss.method.protocol import Strategy
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.strategies.gmm.federated_em import FederatedEM
from fedcss.strategies.gmm.local_fit import LocalFit
from fedcss.strategies.gmm.noisy_gaussian import NoisyGaussian


class GMM(LocalFit):
    """Sites send the means, standard deviations and count of each class, and nothing else."""

    def resolved(self, settings: Settings) -> Strategy:
        """A subclass stays as it is, since another algorithm would drop what it overrides."""
        if type(self) is not GMM or not (self.em_rounds or settings.privacy.dp):
            return self
        return (FederatedEM if self.em_rounds else NoisyGaussian).model_construct(**dict(self))

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if self.em_rounds:
            cause = f"needs a strategy that derives from {FederatedEM.__module__}.FederatedEM"
            yield ("strategy", "em_rounds"), cause
