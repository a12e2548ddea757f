"""EM across sites: each round is one iteration, on sums that add. It equals EM on pooled images.

A component may explain only one or two of a site's images, and still many in all. So the sites'
sums are masked, and the rule on small components is applied to their total. For that a round has
two exchanges: the sites first count the images behind each component, and then send its sums.
"""

from collections.abc import Iterable

from fedcss.core.payloads import Arrays, Kind, added, per_class_kind
from fedcss.method.protocol import Client, ClientContext, Server
from fedcss.method.statistics.base import WHITENING
from fedcss.privacy.min_count import least_support
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.strategies.gmm.local_fit import LocalFit


class FederatedEM(LocalFit):
    """The sites fit a step's mixtures together. These are pooled and scored like a local fit."""

    uploads = (per_class_kind("moments", ("counts", "sums", "squares", "support"), additive=True),)

    def receives(self, settings: Settings) -> Kind | None:
        return Kind("estimates", {"whitening": f"{WHITENING}*", "mixtures": "estimate:*"})

    def rounds(self, settings: Settings, step: Step) -> int:
        return 1 + self.em_rounds

    def counts_first(self, settings: Settings) -> bool:
        return least_support(settings.privacy.min_count) > 1

    def join(self, summaries: Iterable[Arrays]) -> Arrays:
        """Add up what sites have sent. The fitted mixtures are stacked, as local fits are."""
        return added(summaries)

    def server(self, settings: Settings) -> Server:
        from fedcss.strategies.gmm.em_steps import MaximisationServer

        options = self.components, self.variance_floor, self.learn_weights
        return MaximisationServer(self, settings, super().join, *options)

    def client(self, context: ClientContext) -> Client:
        from fedcss.strategies.gmm.em_steps import ExpectationClient

        return ExpectationClient(self, context)
