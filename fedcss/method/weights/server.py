"""The server half of a method that shares weights: grow the classifier, aggregate the weights."""

from collections.abc import Iterable
from typing import Any

from fedcss.core.payloads import MEMORY, Arrays, Payload, without
from fedcss.core.seeds import derive_seed
from fedcss.learning.device import global_seed
from fedcss.learning.network import random_row, row_name
from fedcss.method.protocol import ServerHalf
from fedcss.method.weights.aggregation import aggregator_of
from fedcss.method.weights.base import WeightsMethod
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step


class WeightsServer(ServerHalf):
    def __init__(self, method: WeightsMethod[Any], settings: Settings) -> None:
        self.method = method
        self.settings = settings

    def grow(self, model: Arrays, step: Step) -> Arrays:
        seed = self.settings.seed
        if step.old:
            width = len(model[row_name(step.old[0])]) - 1
            model = self.method.begin(without(MEMORY, model), step)
        else:
            with global_seed(derive_seed(seed, "network")):
                network = self.method.build(self.settings, (), load=True)
            model, width = network.weights(), network.width
        rows = {row_name(c): random_row(width, derive_seed(seed, "row", c)) for c in step.new}
        return rows | model

    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        weights = (upload.arrays for upload in uploads if upload.kind == "weights")
        return aggregator_of(self.settings).combine(model, weights, round_index)
