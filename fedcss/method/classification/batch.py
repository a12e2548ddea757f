"""What a classification method's loss is computed from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.payloads import Arrays, Payload
from fedcss.losses.focal import focal
from fedcss.models.classifier import Classifier, ClassifierOutput
from fedcss.scenario.timeline import Step


@dataclass(frozen=True)
class Batch:
    """One batch of augmented images, which a classification method's `objective` turns into a loss.

    Most losses need only `cross_entropy`, `student` and, from step 1 on, `teacher`. A network runs
    when its output is first read, and only once. All tensors are on the device, and the class axes
    follow the order of `step.classes`.
    """

    steps: tuple[Step, ...]
    """The steps so far, of which the last is the present one."""
    images: Tensor
    """The images, from 0 to 255: (images, 3, height, width)."""
    labels: Tensor
    """Each image's index in `step.classes`: (images,)."""
    replayed: Tensor
    """Whether each image is an exemplar, and not one of this step's: (images,)."""
    foreign: Tensor
    """A mask of the new classes that only other sites bring: (classes,)."""
    own_new: Tensor
    """The indices of the new classes that this site brings."""
    network: Classifier
    """The network that is being trained."""
    previous: Callable[[], Classifier]
    """Returns the previous step's network."""
    specialist: Classifier | None = None
    """A second teacher, if the method's client has one, such as DR's expert on the new classes."""
    focal_gamma: float = 0
    """The scenario's `training.focal_gamma`, which `cross_entropy` applies."""
    received: Mapping[str, Payload] = field(default_factory=dict)
    """This round's payloads from `extra_downloads`, one for each kind in `downloads`, by name."""
    state: Arrays = field(default_factory=dict)
    """What the strategy's `extra_uploads` has kept at this site in earlier rounds."""

    @property
    def step(self) -> Step:
        """The present step, with its `index` and its `old`, `new` and all its `classes`."""
        return self.steps[-1]

    @cached_property
    def student(self) -> ClassifierOutput:
        """The features and logits of the network that is being trained."""
        return self.network(self.images)

    @cached_property
    def teacher(self) -> ClassifierOutput:
        """The features and logits of the previous step's network, which has the old classes."""
        with torch.no_grad():
            return self.previous()(self.images)

    @cached_property
    def expert(self) -> ClassifierOutput:
        """The features and logits of `specialist`, the second teacher."""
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
