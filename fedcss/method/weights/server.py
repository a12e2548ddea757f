"""The server of a method that shares weights: grow the classifier, aggregate the weights."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fedcss.core.payloads import MEMORY, Arrays, Payload, without
from fedcss.core.seeds import derive_seed
from fedcss.method.protocol import Server
from fedcss.method.weights.aggregation import aggregated
from fedcss.models.network import Network, first_network, random_row, row_name
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step


@dataclass(frozen=True)
class WeightsServer(Server):
    """It makes the first model, gives each new class a row, and applies the aggregator."""

    settings: Settings
    build: Callable[[], Network]
    """Makes the network of step 0, with its pretrained weights and without any class."""
    begin: Callable[[Arrays, Step], Arrays]
    """The strategy's change to the model at the start of a later step."""

    def grow(self, model: Arrays, step: Step) -> Arrays:
        seed = self.settings.seed
        if step.old:
            width = len(model[row_name(step.old[0])]) - 1
            model = self.begin(without(MEMORY, model), step)
        else:
            network = first_network(self.build, seed)
            model, width = network.weights(), network.width
        rows = {row_name(c): random_row(width, derive_seed(seed, "row", c)) for c in step.new}
        return rows | model

    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        weights = (upload for upload in uploads if upload.kind == "weights")
        seed = derive_seed(self.settings.seed, "aggregation", step.index, round_index)
        return aggregated(self.settings, model, weights, round_index, seed)
