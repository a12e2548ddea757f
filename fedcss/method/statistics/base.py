"""A method on a frozen network. If its statistics are sums, every defence applies to it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from fedcss.core.payloads import Arrays, Kind, added, per_class_kind
from fedcss.method.protocol import Server, Strategy
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Tensor

Head = Callable[["Tensor"], "Tensor"]
"""From (images, features) to (images, classes)."""

WHITENING = "whitening."
SCALES = {"counts": 0.3, "sums": 1.0, "squares": 0.3, "products": 0.5}
"""Most of a privacy budget goes to the sums: a count is one number, and spreads are pooled."""


def moments_kind(*second: str) -> Kind:
    """Each class's `counts` and `sums`, and its `squares` or `products` if they are named."""
    fields = ("counts", "sums", *second)
    return per_class_kind("moments", fields, scales={f: SCALES[f] for f in fields}, additive=True)


class FrozenMethod(Strategy):
    """The base of every method that sends statistics of a frozen network's features.

    Sites read each arrival once, and send arrays named `<class key>/<field>`. For classification,
    derive from `FeatureClassifier` or `StatisticsMethod` instead, which supply the client and the
    predictor.
    """

    rereads = False
    sums_overlap: ClassVar[bool] = False
    """One class's sums hold images of another, so withholding a class changes the others' sums."""

    def counts_first(self, settings: Settings) -> bool:
        """Whether each round has two secure sums: of counts, and then of what they allow."""
        return False

    def join(self, summaries: Iterable[Arrays]) -> Arrays:
        """One summary from several of the same class. By default, their sum."""
        return added(summaries)

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        privacy, kinds = settings.privacy, self.uploads
        if privacy.dp and not privacy.record_dp:
            cause = "no useful bound holds for a whole site's statistics; choose image or group"
            yield ("privacy", "dp", "unit"), cause
        if privacy.dp and not all(kind.scales for kind in kinds):
            yield ("privacy", "dp"), f"one image can change what {self.name} sends without bound"
        whitening = settings.model.whitening
        if whitening and self.task == "segmentation":
            yield ("model", "whitening"), "is for classification"
        elif whitening and not (whitening.file or settings.data.split.public):
            cause = "needs a file from `fedcss pretrain`, or a data.split.public to be fitted on"
            yield ("model", "whitening"), cause

    def server(self, settings: Settings) -> Server:
        from fedcss.method.statistics.server import StatisticsServer

        return StatisticsServer(settings, self.uploads[0], self.join)
