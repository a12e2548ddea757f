"""A classification method that trains a network is a loss, and perhaps a memory of exemplars."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from pydantic import PositiveInt

from fedcss import learning
from fedcss.core.payloads import Arrays
from fedcss.method.protocol import Predictor, SiteHalf, Turn
from fedcss.method.weights.base import WeightsMethod
from fedcss.scenario.options import Fraction, Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.learning.classifier import Classifier
    from fedcss.method.classification.batch import Batch

FIRST_STEP_HOOKS = ("first_objective", "build", "site", "server", "rounds")


class ClassificationMethod(WeightsMethod["Classifier"]):
    """A marginal one leaves the new classes of other sites out of its cross-entropy."""

    task = "classification"
    fixes_old_rows: ClassVar[bool] = False
    consults_expert: ClassVar[bool] = False
    """Each site first fine-tunes a model on its new images alone, which is `batch.expert`."""
    exemplar_share: ClassVar[float | None] = None
    """The part of every batch that is exemplars. By default they are shuffled in with the rest."""

    balance: Fraction = 0.0
    """An example is drawn with a weight of its class's size at the site to the power -balance."""

    @abstractmethod
    def objective(self, batch: "Batch") -> "Tensor":
        """The loss of a batch, at every step unless `first_objective` takes its place at step 0."""

    def first_objective(self, batch: "Batch") -> "Tensor":
        """The loss at step 0 of a strategy that distils, or that overrides this."""
        return batch.cross_entropy()

    def quota(self, step: Step) -> int:
        """The exemplars of each class that a site may have when a step ends."""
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
        own = self.departs_from(ClassificationMethod, FIRST_STEP_HOOKS)
        return None if own else ("classifier", self.marginal, self.balance)

    def site(self, turn: Turn) -> SiteHalf:
        from fedcss.method.classification.site import ClassificationSite

        return ClassificationSite(self, turn)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        from fedcss.method.classification.inference import Inference

        return Inference(self.holding(settings, model, classes))


class RehearsalMethod(ClassificationMethod):
    """Each site keeps a few real images of its classes, chosen by herding. They never leave it."""

    distils = True

    memory: PositiveInt = 50
    """For each site, shared evenly among all the classes so far."""

    @property
    def keeps(self) -> bool:
        return True

    def quota(self, step: Step) -> int:
        return self.memory // len(step.classes)

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if not self.quota(steps[-1]):
            yield ("strategy", "memory"), f"has no room for {len(steps[-1].classes)} classes"
