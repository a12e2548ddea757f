"""A classification method that trains a network is a loss, and perhaps a memory of exemplars."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from pydantic import PositiveInt

from fedcss import learning
from fedcss.core.payloads import Arrays
from fedcss.method.protocol import Client, ClientContext, Predictor
from fedcss.method.weights.base import WeightsMethod
from fedcss.scenario.options import Fraction, Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.classification.batch import Batch
    from fedcss.method.classification.client import ClassificationRecipe
    from fedcss.models.classifier import Classifier

FIRST_STEP_HOOKS = ("first_objective", "build", "client", "server", "rounds")


class ClassificationMethod(WeightsMethod["Classifier"]):
    """The base of a method that trains a classification network, and shares its weights.

    Override `objective`, which turns a `Batch` into a loss, and add fields for the method's own
    scenario keys. Every aggregator and every defence then works with it. Set `distils = True` to
    get the previous step's outputs as `batch.teacher`, or derive from `RehearsalMethod` to keep
    exemplars too.
    """

    task = "classification"
    fixes_old_rows: ClassVar[bool] = False
    """Set this to freeze the classifier's rows for the classes of earlier steps."""
    exemplar_share: ClassVar[float | None] = None
    """The part of every batch that is exemplars. By default they are shuffled in with the rest."""

    balance: Fraction = 0.0
    """How far batches favour rare classes: 0 draws every image equally often, and 1 every class.

    An image is drawn with a weight of its class's size at the site to the power -`balance`.
    """

    @abstractmethod
    def objective(self, batch: "Batch") -> "Tensor":
        """Return the loss of a batch, as a scalar. Step 0 may use `first_objective` instead.

        Build it on `batch.cross_entropy`, where the scenario's focal loss acts.
        """

    def first_objective(self, batch: "Batch") -> "Tensor":
        """Return the loss of a batch at step 0, which has no teacher.

        It is used if the strategy `distils`, or overrides this. By default it is the cross-entropy.
        """
        return batch.cross_entropy()

    def quota(self, step: Step) -> int:
        """Return how many exemplars of each class a site may keep when a step ends."""
        return 0

    def build(self, settings: Settings, classes: Sequence[str], *, load: bool) -> "Classifier":
        return learning.Classifier(settings.model, settings.data.image_size, classes, load=load)

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if settings.privacy.record_dp and self.balance:
            yield ("strategy", "balance"), "privacy.dp draws every unit alike; set it to 0"
        if settings.privacy.record_dp and self.keeps:
            cause = "herding lets one image displace another, which voids the guarantee"
            yield ("privacy", "dp"), f"{cause}; use a strategy without exemplars"

    def first_step(self) -> object | None:
        own = self.defines(*FIRST_STEP_HOOKS, base=ClassificationMethod)
        return None if own else ("classifier", self.marginal, self.balance)

    def recipe(self, context: ClientContext) -> "ClassificationRecipe":
        """Gather the hooks and keys that a client needs at one step."""
        from fedcss.method.classification.client import ClassificationRecipe

        return ClassificationRecipe(
            objective=self.loss_hook(context.step),
            marginal=self.marginal,
            trains_encoder=self.trains_encoder(context.settings, context.step),
            with_weights=self.with_weights,
            quota=self.quota(context.step),
            balance=self.balance,
            exemplar_share=self.exemplar_share,
            fixes_old_rows=self.fixes_old_rows,
        )

    def client(self, context: ClientContext) -> Client:
        from fedcss.method.classification.client import ClassificationClient

        return ClassificationClient(self.recipe(context), context)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        from fedcss.method.classification.inference import Inference

        return Inference(self.with_weights(settings, model, classes))


class RehearsalMethod(ClassificationMethod):
    """The base of a classification method whose sites keep a few real images of past classes.

    These exemplars are chosen by herding when a step ends, and never leave their site. They are
    mixed into later batches, where `batch.replayed` marks them. Override `objective` for the loss,
    and `quota` to keep another number of them.
    """

    distils = True

    memory: PositiveInt = 50
    """How many exemplars each site keeps, shared evenly among all the classes so far."""

    @property
    def keeps(self) -> bool:
        return True

    def quota(self, step: Step) -> int:
        return self.memory // len(step.classes)

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if not self.quota(steps[-1]):
            yield ("strategy", "memory"), f"has no room for {len(steps[-1].classes)} classes"
