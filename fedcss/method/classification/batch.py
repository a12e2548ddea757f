"""What a classification method's loss is computed from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.losses.focal import focal
from fedcss.models.classifier import Classifier, ClassifierOutput
from fedcss.scenario.timeline import Step


@dataclass(frozen=True)
class Batch:
    """Some augmented images, as the network and its teachers see them."""

    steps: tuple[Step, ...]
    """The steps so far, of which the last is the present one."""
    images: Tensor
    labels: Tensor
    replayed: Tensor
    """(images,): which are exemplars."""
    foreign: Tensor
    """(classes,): the new classes that only other sites bring."""
    own_new: Tensor
    """The indices of the new classes that this site brings."""
    network: Classifier
    previous: Callable[[], Classifier]
    specialist: Classifier | None = None
    """DR's expert on the new classes, or in End2End's last rounds the model before them."""
    focal_gamma: float = 0
    """The scenario's `training.focal_gamma`, which `cross_entropy` applies."""

    @property
    def step(self) -> Step:
        return self.steps[-1]

    @cached_property
    def student(self) -> ClassifierOutput:
        """The features and logits of the network that is being trained."""
        return self.network(self.images)

    @cached_property
    def teacher(self) -> ClassifierOutput:
        """The same for the previous step's network, which has only the old classes."""
        with torch.no_grad():
            return self.previous()(self.images)

    @cached_property
    def expert(self) -> ClassifierOutput:
        """The same for `specialist`."""
        assert self.specialist
        with torch.no_grad():
            return self.specialist(self.images)

    def cross_entropy(self) -> Tensor:
        """Return the mean supervised loss, over all classes but the `foreign` ones.

        The scenario's focal loss acts here, so it composes with every method that calls this.
        """
        logits = self.student.logits.masked_fill(self.foreign, -1e4)
        if not self.focal_gamma:
            return F.cross_entropy(logits, self.labels)
        losses = F.cross_entropy(logits, self.labels, reduction="none")
        return focal(losses, self.focal_gamma).mean()
