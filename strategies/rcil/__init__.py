"""Representation Compensation Networks (Zhang et al., CVPR 2022)."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from fedcss.core.errors import InputError
from fedcss.core.payloads import Arrays
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.strategies.mib import MiB
from fedcss.strategies.plop import LOGIT_SHARE

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from fedcss.method.segmentation.batch import Batch
    from fedcss.models.segmenter import Segmenter


class RCIL(MiB):
    """MiB on a network with twin branches, with features distilled over space and channels."""

    distillation: NonNegativeFloat = 100.0
    pooling: NonNegativeFloat = 0.01
    """The weight of the losses that hold pooled feature maps near the previous model's."""
    twins: bool = True
    """Whether each 3x3 convolution of a ResNet has a frozen and a learning branch.

    Without them RCIL only distils, as it always does on a transformer.
    """

    def build(self, settings: Settings, classes: Sequence[str], *, load: bool) -> "Segmenter":
        from fedcss.strategies.rcil.twins import add_twins

        network = super().build(settings, classes, load=load)
        if self.twins:
            add_twins(network)
        return network

    def begin(self, model: Arrays, step: Step) -> Arrays:
        from fedcss.strategies.rcil.twins import merge_twins

        return merge_twins(super().begin(model, step))

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if self.twins and self.personal(settings):
            cause = "the server merges the branches by their norms, which fedbn keeps at the sites"
            yield ("strategy", "twins"), cause

    def check(self, settings: Settings) -> None:
        from fedcss.models.network import uninitialised
        from fedcss.strategies.rcil.twins import Twin

        super().check(settings)
        network = uninitialised(lambda: self.build(settings, (), load=False))
        expected = self.twins and not (network.encoder.plain or settings.model.group_norm)
        if expected and not any(isinstance(layer, Twin) for layer in network.modules()):
            raise InputError(
                "strategy.twins: RCIL doubles the trained BatchNorm branches of a ResNet or of "
                "the decoder deeplabv3, and this network has none; set it to false, which leaves "
                "RCIL's distillation"
            )

    def before_round(self, network: "Segmenter", step: Step, random: "Generator") -> None:
        from fedcss.strategies.rcil.twins import start_twins

        start_twins(network, random, merged=bool(step.old))

    def objective(self, batch: "Batch") -> "Tensor":
        return super().objective(batch) + self.spatial_loss(batch) + self.channel_loss(batch)

    def spatial_loss(self, batch: "Batch") -> "Tensor":
        """Return the weighted distance from the teacher's maps and logits, pooled over space."""
        from fedcss.strategies.rcil.distances import spatial_distance

        total = LOGIT_SHARE * spatial_distance(batch.folded, batch.teacher.small_logits)
        total = sum((spatial_distance(*pair) for pair in _pairs(batch)), total)
        return self.pooling * batch.growth * total / (len(batch.student.maps) + 1)

    def channel_loss(self, batch: "Batch") -> "Tensor":
        """Return the weighted distance from the teacher's maps, pooled over channels.

        As in the authors' code, the logits are left out, and the head gets their small weight.
        """
        from fedcss.strategies.rcil.distances import channel_distance

        *stages, head = (channel_distance(*pair) for pair in _pairs(batch))
        return self.pooling * batch.growth * sum(stages, LOGIT_SHARE * head) / (len(stages) + 1)


def _pairs(batch: "Batch") -> list[tuple["Tensor", "Tensor"]]:
    """The encoder's maps after their activation, and then the head's."""
    *stages, head = zip(batch.student.maps, batch.teacher.maps, strict=True)
    return [*((batch.activated(ours), batch.activated(theirs)) for ours, theirs in stages), head]
