"""An adaptation of Adversarial Continual Segmentation (Memmel et al., 2021) to new classes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Generator, Tensor, nn

    from fedcss.method.segmentation.batch import Batch
    from fedcss.models.segmenter import Segmenter


class ACS(SegmentationMethod):
    """An adaptation of ACS: an encoder that ignores the domain is learnt once, and then frozen."""

    disentangling: NonNegativeFloat = 0.02
    """The weight of the losses that keep the domain out of the encoder at step 0.

    The published weight is 0.2, at which a small network learns nothing.
    """

    def trains_encoder(self, settings: Settings, step: Step) -> bool:
        return not step.old

    def before_round(
        self, network: "Segmenter", step: Step, random: "Generator"
    ) -> "nn.Module | None":
        from fedcss.strategies.acs.disentangling import Disentangler

        channels = network.encoder.distilled(network.encoder.channels)[-1]
        return None if step.old else Disentangler(channels, random)

    def first_objective(self, batch: "Batch") -> "Tensor":
        from fedcss.strategies.acs.disentangling import tint

        assert batch.auxiliary
        images, domains = tint(batch.inputs)
        tinted = replace(batch, inputs=images)
        disentangling = batch.auxiliary(images, tinted.student.maps[-2], domains)
        return super().first_objective(tinted) + self.disentangling * disentangling

    def objective(self, batch: "Batch") -> "Tensor":
        return batch.cross_entropy(batch.foreign).mean()

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if settings.training.encoder_rate_factor == 0:
            yield ("training", "encoder_rate_factor"), "acs trains the encoder at step 0"
