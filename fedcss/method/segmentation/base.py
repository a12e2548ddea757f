"""A segmentation method is a loss. Replay, SAN-CE and aggregation compose with any of them."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import NonNegativeFloat, SerializeAsAny

from fedcss.core.payloads import WEIGHTS, Arrays
from fedcss.method.protocol import Predictor, ServerHalf, SiteHalf, Strategy, Turn
from fedcss.method.replay.options import Replay
from fedcss.scenario.options import chosen
from fedcss.scenario.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.segmentation.batch import Batch


class SegmentationMethod(Strategy):
    """Sites train a shared network, and the server aggregates their weights."""

    task = "segmentation"
    uploads = (WEIGHTS,)
    download = WEIGHTS
    balanced_start: ClassVar[bool] = False
    """New classifier rows split the background's probability, instead of starting at random."""
    marginal: ClassVar[bool] = True
    """A site's background includes the new classes that only other sites label."""

    replay: Annotated[SerializeAsAny[Replay] | None, chosen("generator", "generator", "singan")] = (
        None
    )
    loss: Literal["ce", "san_ce"] = "ce"
    noise_std: NonNegativeFloat = 0.1
    noise_mean: NonNegativeFloat = 0.0

    @abstractmethod
    def objective(self, batch: "Batch") -> "Tensor":
        """The loss at every step after the first."""

    def first_objective(self, batch: "Batch") -> "Tensor":
        """The loss at step 0, where there is nothing to preserve."""
        return batch.cross_entropy(batch.unlabelled if self.marginal else batch.background).mean()

    def calibrate(
        self, batches: Iterable[tuple["Tensor", "Tensor"]], classes: int
    ) -> "Tensor | None":
        """Find `batch.calibration` from the teacher's logits and the labels, once for a step."""
        return None

    @property
    def keeps(self) -> bool:
        return self.replay is not None

    def check(self, settings: Settings) -> None:
        from fedcss.learning.encoders import encoder_family

        encoder_family(settings.model)

    def first_step(self) -> object | None:
        parts = ("first_objective", "site", "server")
        standard = all(getattr(type(self), p) is getattr(SegmentationMethod, p) for p in parts)
        return ("network", self.marginal) if standard else None

    def server(self, settings: Settings) -> ServerHalf:
        from fedcss.method.segmentation.server import SegmentationServer

        return SegmentationServer(settings, self.balanced_start)

    def site(self, turn: Turn) -> SiteHalf:
        from fedcss.method.segmentation.site import SegmentationSite

        return SegmentationSite(self, turn)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        from fedcss.method.segmentation.inference import Inference

        return Inference(settings, model, classes).predict
