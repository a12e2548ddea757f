"""A method whose sites train a shared network. Any aggregator composes with any of them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from fedcss.aggregators.base import aggregator_of
from fedcss.aggregators.fedavg import FedAvg
from fedcss.core.errors import InputError
from fedcss.core.payloads import MEMORY, WEIGHTS, Arrays, Kind
from fedcss.method.protocol import Server, Strategy
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import DEFAULT_UPDATES, Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.models.network import Network

N = TypeVar("N", bound="Network")


class WeightsMethod(Strategy, Generic[N]):
    """The base of every method whose sites train a network, which the server then aggregates.

    Derive from `SegmentationMethod` or `ClassificationMethod` instead, which add the network, the
    client and the predictor of a task. The hooks here are common to both.
    """

    uploads: ClassVar[tuple[Kind, ...]] = (WEIGHTS,)
    """Without `WEIGHTS` among these kinds, each site trains a network of its own."""
    marginal: ClassVar[bool] = True
    """Whether a site leaves alone the new classes that only other sites label.

    Otherwise it learns them as background, or as wrong answers, and averaging erases them.
    """

    @abstractmethod
    def build(self, settings: Settings, classes: Sequence[str], *, load: bool) -> N:
        """Make the network for these classes. With `load`, it holds the pretrained weights."""

    def with_weights(self, settings: Settings, model: Arrays, classes: Sequence[str]) -> N:
        """Make the network, give it the model's weights and its fixed ones, and move it over."""
        from fedcss.models.fixed import completed
        from fedcss.models.network import uninitialised

        network = uninitialised(partial(self.build, settings, classes, load=False))
        return network.with_weights(completed(model, network, self, settings))

    def whole(self, settings: Settings, model: Arrays) -> Arrays:
        from fedcss.models.fixed import completed
        from fedcss.models.network import uninitialised

        network = uninitialised(partial(self.build, settings, (), load=False))
        return completed(model, network, self, settings)

    @property
    def shares(self) -> bool:
        """Whether sites send their weights."""
        return WEIGHTS in self.uploads

    def receives(self, settings: Settings) -> Kind | None:
        return WEIGHTS if self.shares else None

    def begin(self, model: Arrays, step: Step) -> Arrays:
        """Change the model that a later step starts from. The server calls this.

        A new class whose classifier row is still missing afterwards gets a random one.
        """
        return model

    def trains_encoder(self, settings: Settings, step: Step) -> bool:
        """Say whether the encoder learns at a step. A frozen one is not uploaded."""
        return settings.training.at(step.index).encoder_rate_factor != 0

    def moving(self, settings: Settings, model: Arrays, step: Step) -> Arrays:
        fixed = MEMORY, "encoder.normalise." if self.trains_encoder(settings, step) else "encoder."
        return {n: a for n, a in model.items() if not n.startswith(fixed) and a.is_floating_point()}

    def has_first_objective(self) -> bool:
        """Whether step 0 is trained with `first_objective` in place of `objective`.

        So it is if the strategy distils, as there is no teacher yet, or if it has written one.
        """
        return self.distils or len(self.authors("first_objective")) > 1

    def loss_hook(self, step: Step) -> Callable[[Any], "Tensor"]:
        """The method that gives a batch's loss at a step."""
        first = not step.old and self.has_first_objective()
        return getattr(self, "first_objective" if first else "objective")

    def rounds(self, settings: Settings, step: Step) -> int:
        return settings.training.at(step.index).rounds

    def exposures(self, settings: Settings, step: Step) -> int:
        updates = settings.training.at(step.index).updates or DEFAULT_UPDATES
        return updates if settings.privacy.record_dp else 1

    def personal(self, settings: Settings) -> bool:
        return not self.shares or aggregator_of(settings).personal

    def stays(self, settings: Settings, trained: Arrays) -> Arrays:
        return aggregator_of(settings).local(trained) if self.shares else trained

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        privacy, aggregator = settings.privacy, settings.aggregation
        summed = privacy.secure_aggregation or (privacy.dp and not privacy.record_dp)
        if settings.model.whitening:
            yield ("model", "whitening"), "only strategies that share statistics can use one"
        if settings.model.adapter and settings.training.frozen_throughout():
            cause = "0 would freeze model.adapter too; the rest of the encoder is frozen anyway"
            yield ("training", "encoder_rate_factor"), cause
        if summed and not isinstance(aggregator, FedAvg):
            cause = "needs each site's weights, where the privacy settings release only their sum"
            yield ("aggregation", "name"), f"{aggregator.name} {cause}"
        if summed and not self.uploads:
            yield ("privacy",), f"covers a sum of weights, which is not what {self.name} sends here"
        if privacy.dp and self.personal(settings):
            yield ("privacy", "dp"), "does not cover the models that sites keep to themselves"
        if privacy.record_dp and any(settings.training.at(at).epochs for at in (0, 1)):
            cause = "would make the number of updates depend on the private data; give updates"
            yield ("training", "epochs"), cause

    def check(self, settings: Settings) -> None:
        from fedcss.models.network import uninitialised

        super().check(settings)
        if not settings.privacy.dp:
            return
        network = uninitialised(partial(self.build, settings, (), load=False))
        frozen = settings.training.frozen_throughout()
        trained = network.outside_encoder() if frozen else [network]
        for part in trained:
            part.train()
        layers = (layer for part in trained for layer in part.modules() if layer.training)
        if any(getattr(layer, "running_mean", None) is not None for layer in layers):
            place = "head" if frozen or settings.model.adapter else "all"
            advice = f"set model.group_norm to {place}, or use a transformer"
            if settings.model.group_norm in ("all", place):
                advice = "model.group_norm cannot replace all of it here, so use another network"
            raise InputError(
                "privacy.dp: BatchNorm mixes images, and its statistics would leave without noise; "
                + advice
            )
        if settings.model.network and settings.privacy.record_dp:
            from fedcss.models.trial import try_forgetting

            build = partial(self.build, settings, (), load=True)
            try_forgetting(build, settings.data.image_size, train=not frozen)

    def server(self, settings: Settings) -> Server:
        from fedcss.method.weights.server import WeightsServer

        return WeightsServer(settings, partial(self.build, settings, (), load=True), self.begin)
