"""End2End's balanced fine-tuning, which ends every step after the first."""

from fedcss.core.payloads import Arrays, Payload
from fedcss.device import seeded
from fedcss.method.classification.client import ClassificationClient, ClassificationRecipe
from fedcss.method.protocol import ClientContext
from fedcss.method.weights.examples import Examples
from fedcss.replay.mbpr import draw_batches

BALANCED_RATE = 0.1


class BalancingClient(ClassificationClient):
    """Follows the usual rounds with slow ones, on equally many images of each class."""

    def __init__(self, recipe: ClassificationRecipe, context: ClientContext, rounds: int) -> None:
        super().__init__(recipe, context)
        self.rounds = rounds

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        usual = self.training.rounds
        if round_index < usual or not len(self.labels):
            return super().train(round_index, model)
        extra = self.rounds - usual
        unbalanced = self.since("unbalanced", round_index - usual, lambda: model)
        subset = self.herded(unbalanced)
        rate = BALANCED_RATE * self.training.learning_rate
        self.training = self.training.model_copy(update={"rounds": extra, "learning_rate": rate})
        network, random = self.learner(model), seeded(self.context.seed(round_index, "batches"))
        batches = draw_batches(len(subset.labels), 0, self.training, None, random)
        images = Examples([{"inputs": subset.images}])
        loss_of = self.loss(network, images, subset.labels, round_index, self.network(unbalanced))
        self.fit(network, loss_of, list(batches), round_index - usual)
        return self.upload(network, len(subset.labels))
