"""A segmentation method is a loss. Replay, SAN-CE and aggregation compose with any of them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, SerializeAsAny

from fedcss import learning
from fedcss.core.labels import BACKGROUND
from fedcss.core.payloads import Arrays
from fedcss.core.version import own_hooks
from fedcss.method.protocol import Client, ClientContext
from fedcss.method.weights.base import WeightsMethod
from fedcss.replay.generator import Replay
from fedcss.scenario.options import Problem, chosen
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Generator, Tensor, nn

    from fedcss.method.segmentation.batch import Batch
    from fedcss.method.segmentation.inference import Inference
    from fedcss.models.segmenter import Segmenter

FIRST_STEP_HOOKS = (
    "first_objective",
    "build",
    "before_round",
    "client",
    "server",
    "trains_encoder",
)


class SegmentationMethod(WeightsMethod["Segmenter"]):
    """The base of a method that trains a segmentation network, and shares its weights.

    Override `objective`, which turns a `Batch` into a loss, and add fields for the method's own
    scenario keys. Replay, SAN-CE, every aggregator and every defence then work with it:

        class Mine(SegmentationMethod):
            distils = True  # So that `batch.teacher` is the previous step's network.

            def objective(self, batch):
                drift = (batch.student.maps[-1] - batch.teacher.maps[-1]).square().mean()
                return batch.cross_entropy(batch.unlabelled).mean() + drift

    When a step begins, the server calls `begin`. In each round a site calls `build` and
    `before_round` once, and `objective` for every batch.
    """

    task = "segmentation"
    balanced_start: ClassVar[bool] = False
    """Set this to have new classes share the background's probability at first, as in MiB."""

    replay: Annotated[SerializeAsAny[Replay] | None, chosen("generator", "generator", "singan")] = (
        None
    )
    """Replay of earlier steps' classes, which each site generates and keeps. By default, none."""
    loss: Literal["ce", "san_ce"] = "ce"
    """The plain cross-entropy, or SAN-CE, which puts more noise on the logits at every step.

    At step t it multiplies them by 1 + t (`noise_mean` + `noise_std` x), with x half-normal.
    """
    noise_std: NonNegativeFloat = 0.1
    """The scale of the random part of SAN-CE's noise, for each step that has passed."""
    noise_mean: NonNegativeFloat = 0.0
    """The constant part of SAN-CE's noise, for each step that has passed."""
    background_weight: PositiveFloat = 1.0
    """The weight of a background pixel in the cross-entropy, where a lesion's pixel weighs 1."""

    @abstractmethod
    def objective(self, batch: "Batch") -> "Tensor":
        """Return the loss of a batch, as a scalar. Step 0 may use `first_objective` instead.

        Build it on `batch.cross_entropy`, where the scenario's SAN-CE, Dice and focal keys act.
        """

    def first_objective(self, batch: "Batch") -> "Tensor":
        """Return the loss of a batch at step 0, which has no teacher.

        It is used if the strategy `distils`, or overrides this. By default it is the cross-entropy.
        """
        return batch.cross_entropy(batch.unlabelled if self.marginal else batch.background).mean()

    def quantiles(self) -> Sequence[float]:
        """Name quantiles of the teacher's uncertainty, to be measured once a step at each site.

        `batch.calibration` then has a row for each, with a threshold for every class.
        """
        return ()

    def before_round(
        self, network: "Segmenter", step: Step, random: "Generator"
    ) -> "nn.Module | None":
        """Adjust the network before a round, without adding to it; `build` is for that.

        A module that it returns is `batch.auxiliary`, which is trained and stays at the site.
        """
        return None

    @property
    def keeps(self) -> bool:
        return self.replay is not None

    def build(self, settings: Settings, classes: Sequence[str], *, load: bool) -> "Segmenter":
        return learning.Segmenter(settings.model, settings.data.image_size, classes, load=load)

    def begin(self, model: Arrays, step: Step) -> Arrays:
        if not self.balanced_start:
            return model
        row = learning.balanced_start(model[learning.row_name(BACKGROUND)], len(step.new))
        return model | {learning.row_name(name): row.clone() for name in (BACKGROUND, *step.new)}

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if settings.privacy.record_dp and self.quantiles():
            cause = "its thresholds come from all of a site's images without noise"
            yield ("strategy", "name"), f"{cause}, which voids privacy.dp; try sure, or mib"
        if (
            settings.privacy.record_dp
            and self.replay
            and "generate" in own_hooks(type(self.replay))
        ):
            cause = "sees all sources at once, so one patient could shape the replay of others"
            advice = "which voids privacy.dp; derive it from SingleImageGenerator and write sample"
            yield ("strategy", "replay", "generator"), f"{cause}, {advice}"

    def first_step(self) -> object | None:
        own = self.defines(*FIRST_STEP_HOOKS, base=SegmentationMethod)
        return None if own else ("segmenter", self.marginal, self.background_weight)

    def client(self, context: ClientContext) -> Client:
        from fedcss.method.segmentation.client import SegmentationClient, SegmentationRecipe

        recipe = SegmentationRecipe(
            objective=self.loss_hook(context.step),
            marginal=self.marginal,
            trains_encoder=self.trains_encoder(context.settings, context.step),
            predictor=self.predictor,
            before_round=self.before_round,
            quantiles=self.quantiles(),
            replay=self.replay,
            san_ce=(self.noise_std, self.noise_mean) if self.loss == "san_ce" else None,
            background_weight=self.background_weight,
        )
        return SegmentationClient(recipe, context)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> "Inference":
        from fedcss.method.segmentation.inference import Inference

        network = self.with_weights(settings, model, classes)
        return Inference(settings, network, custom=self.overrides("build", "before_round"))
