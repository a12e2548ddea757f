"""What a segmentation method's loss is computed from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn

from fedcss.core.payloads import Arrays, Payload
from fedcss.losses.cross_entropy import cross_entropy_map
from fedcss.losses.dice import dice_loss
from fedcss.losses.distillation import fold_logits
from fedcss.losses.focal import focal_map
from fedcss.models.segmenter import Prediction
from fedcss.scenario.timeline import Step


@dataclass(frozen=True)
class Batch:
    """One batch of augmented images, which a segmentation method's `objective` turns into a loss.

    Most losses need only `cross_entropy`, `logits` and, from step 1 on, `teacher_logits`. A network
    runs when its output is first read, and only once. All tensors are on the device, and the class
    axes follow the order of `step.classes`, with the background first.
    """

    steps: tuple[Step, ...]
    """The steps so far, of which the last is the present one."""
    inputs: Tensor
    """The images, (images, 3, height, width) from 0 to 255, or a frozen encoder's features."""
    labels: Tensor
    """Each pixel's index in `step.classes`, or 255 if it is ignored: (images, height, width)."""
    labelled: Tensor
    """Whether each image would have labels for each lesion if it showed it: (images, classes)."""
    replayed: Tensor
    """Whether each image is replay, and not one of this step's: (images,)."""
    ask_student: Callable[[Tensor], Prediction]
    """Runs the network that is being trained on other `inputs`."""
    ask_teacher: Callable[[Tensor], Prediction]
    """Runs the previous step's network on other `inputs`."""
    perturb: Callable[[Tensor], Tensor]
    """Puts SAN-CE's noise on logits, or returns them as they are if the scenario has none."""
    calibration: Tensor | None = None
    """The teacher's uncertainty at each of the method's `quantiles`: (quantiles, classes)."""
    background_weight: float = 1
    """The scenario's `strategy.background_weight`, which `cross_entropy` applies."""
    activated: Callable[[Tensor], Tensor] = torch.relu
    """Turns one of the encoder's maps into what the next layer gets."""
    epoch: int = 0
    """How many whole passes over the site's images this step has made so far."""
    auxiliary: nn.Module | None = None
    """The module that `before_round` has returned. It is trained, and stays at the site."""
    network: nn.Module | None = None
    """The network that is being trained, for a loss that uses a module added in `build`."""
    dice_weight: float = 0
    """The scenario's `training.dice_weight`, which `cross_entropy` applies."""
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
    def student(self) -> Prediction:
        """The feature maps and small logits of the network that is being trained."""
        return self.ask_student(self.inputs)

    @cached_property
    def logits(self) -> Tensor:
        """The student's logits at the size of the labels: (images, classes, height, width)."""
        return self.student.logits(self.labels.shape[1:])

    @cached_property
    def teacher(self) -> Prediction:
        """The feature maps and small logits of the previous step's network, without gradients."""
        with torch.no_grad():
            return self.ask_teacher(self.inputs)

    @cached_property
    def teacher_logits(self) -> Tensor:
        """The teacher's logits at the size of the labels: (images, old classes, height, width)."""
        return self.teacher.logits(self.labels.shape[1:])

    @property
    def folded(self) -> Tensor:
        """The student's small logits, with the new classes added to the background's."""
        return fold_logits(self.student.small_logits, len(self.step.old))

    @property
    def growth(self) -> float:
        """PLOP's factor on distillation: the square root of all classes over the new ones."""
        return math.sqrt(len(self.step.classes) / max(1, len(self.step.new)))

    @property
    def background(self) -> Tensor:
        """A mask of the background alone, for the plain `cross_entropy`: (1, classes)."""
        return self._channels == 0

    @property
    def unlabelled(self) -> Tensor:
        """A mask of the background and each lesion that is not labelled: (images, classes)."""
        return ~self.labelled

    @property
    def foreign(self) -> Tensor:
        """A mask of the background and the new classes of other sites: (images, classes)."""
        return self.background | (self.unlabelled & (self._channels >= len(self.step.old)))

    def cross_entropy(
        self, background: Tensor, labels: Tensor | None = None, scepticism: float = 0
    ) -> Tensor:
        """Return the supervised loss of each pixel, shaped (images, height, width).

        The label 0 is read as any of the `background` classes: pass `background`, `foreign` or
        `unlabelled`. The share `scepticism` of a pixel's loss reads it as true background all the
        same. Pass `labels` to use pseudo-labels in place of the batch's own.

        The scenario's SAN-CE, background weight, focal loss and Dice term all act here, so they
        compose with every method whose objective calls this. Dice belongs to the whole batch, so it
        is added to every pixel alike.
        """
        labels = self.labels if labels is None else labels
        logits = self.perturb(self.logits)
        if self.focal_gamma:
            losses = focal_map(logits, labels, background, scepticism, self.focal_gamma)
        else:
            losses = cross_entropy_map(logits, labels, background, scepticism)
        losses = losses.where(labels != 0, self.background_weight * losses)
        if self.dice_weight:
            losses = losses + self.dice_weight * dice_loss(logits, labels, background, scepticism)
        return losses

    @property
    def _channels(self) -> Tensor:
        return torch.arange(len(self.step.classes), device=self.labels.device)[None]
