"""Learning a Unified Classifier Incrementally via Rebalancing (Hou et al., CVPR 2019)."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from fedcss import learning
from fedcss.method.classification.networks import RehearsalMethod
from fedcss.scenario.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.classification.batch import Batch
    from fedcss.models.classifier import Classifier

RIVALS = 2


class UCIR(RehearsalMethod):
    """A cosine classifier whose features keep their direction, with a margin for old classes."""

    fixes_old_rows = True

    less_forget: NonNegativeFloat = 5.0
    """The base weight of the loss that keeps features pointing as the previous model's do."""
    margin: NonNegativeFloat = 0.5
    """By how much an old image's cosine with its own class should exceed that with new ones."""

    def build(self, settings: Settings, classes: Sequence[str], *, load: bool) -> "Classifier":
        size = settings.data.image_size
        return learning.CosineClassifier(settings.model, size, classes, load=load)

    def objective(self, batch: "Batch") -> "Tensor":
        from torch.nn.functional import cosine_similarity

        step = batch.step
        drift = 1 - cosine_similarity(batch.student.features, batch.teacher.features).mean()
        weight = self.less_forget * math.sqrt(len(step.old) / max(1, len(step.new)))
        return batch.cross_entropy() + weight * drift + self._crowding(batch)

    def _crowding(self, batch: "Batch") -> "Tensor":
        """How far an old image's closest new classes come within the margin of its own."""
        assert isinstance(batch.network, learning.CosineClassifier)
        old, new = batch.labels < len(batch.step.old), batch.own_new
        cosines = batch.network.cosines(batch.student.features)
        rivals = cosines[:, new].topk(min(RIVALS, len(new))).values
        shortfalls = (self.margin - cosines.gather(1, batch.labels[:, None]) + rivals).relu()
        return learning.mean_where(old[:, None].expand_as(shortfalls), shortfalls)
