"""DR's expert: a model that a site fine-tunes on its new images alone, before the step's rounds."""

from fedcss.core.payloads import Arrays
from fedcss.device import seeded
from fedcss.method.classification.batch import Batch
from fedcss.method.classification.client import ClassificationClient
from fedcss.models.classifier import Classifier
from fedcss.replay.mbpr import draw_batches


class ExpertClient(ClassificationClient):
    """Trains an expert on the new images for as long as the whole step, and never sends it."""

    def expert(self, model: Arrays, round_index: int) -> Classifier | None:
        if not (self.context.step.old and len(self.context.view)):
            return None
        return self.network(self.since("expert", round_index, lambda: self._fine_tune(model)))

    def _fine_tune(self, model: Arrays) -> Arrays:
        network, random = self.learner(model), seeded(self.context.seed("expert"))
        loss_of = self.loss(network, self.images, self.labels, "expert", None, Batch.cross_entropy)
        for round_index in range(self.training.rounds):
            batches = draw_batches(len(self.context.view), 0, self.training, None, random)
            self.fit(network, loss_of, list(batches), round_index)
        return network.weights()
