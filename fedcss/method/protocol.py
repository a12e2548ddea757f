"""What the engine asks of a strategy. Importing this loads no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fedcss.core.labels import Task
from fedcss.core.payloads import Arrays, Kind, Payload
from fedcss.core.seeds import derive_seed
from fedcss.data.view import View
from fedcss.scenario.settings import Named, Settings
from fedcss.scenario.timeline import Step

Predictor = Callable[[View], NDArray[np.integer]]
"""Gives a class index for each image or pixel of a view, or -1 for no answer."""


@dataclass(frozen=True)
class Turn:
    """All that a site half can reach. One is made for each message, so nothing lingers."""

    settings: Settings
    site: str
    step: Step
    view: View
    """The site's training images at this step."""
    previous: Arrays | None
    """The model of the step before, if the strategy `distils`."""
    shelf: Path
    """For what the strategy keeps. A message may be repeated, so name files by their step."""
    scratch: Path
    """For what can be computed again. It is emptied when the step ends."""

    def seed(self, *purpose: object) -> int:
        return derive_seed(self.settings.seed, self.site, self.step.index, *purpose)


class SiteHalf(ABC):
    """The part of a strategy that runs where the images are."""

    @abstractmethod
    def train(self, round_index: int, model: Arrays) -> Payload | None:
        """One round's upload, if any. `model` is empty unless the strategy has a `download`."""

    def remember(self, model: Arrays) -> None:  # noqa: B027
        """Take a last look at the step's images with its final model, if the strategy `keeps`."""


class ServerHalf(ABC):
    """The part of a strategy that runs on the server. It is never handed data."""

    @abstractmethod
    def rounds(self, step: Step) -> int: ...

    @abstractmethod
    def grow(self, model: Arrays, step: Step) -> Arrays:
        """The model that a step starts from. Before step 0 the model is empty."""

    @abstractmethod
    def aggregate(self, model: Arrays, uploads: Iterable[Payload]) -> Arrays:
        """The model after a round. The uploads come in site order, and there may be none."""


class Strategy(Named):
    """A method together with its scenario keys."""

    task: ClassVar[Task]
    uploads: ClassVar[tuple[Kind, ...]]
    """All that a site may send. The gate refuses anything else."""
    download: ClassVar[Kind | None] = None
    """The kind under which sites are sent the global model, if they need it."""
    distils: ClassVar[bool] = False
    """Sites are sent the previous step's model when a step begins."""
    pooled: ClassVar[bool] = False
    """All the data goes to one site, in one step."""
    rereads: ClassVar[bool] = True
    """Sites are shown the arrivals that the scenario retains, as well as the new ones."""

    @property
    def keeps(self) -> bool:
        """Sites are sent the final model of every step but the last, to `remember` with."""
        return False

    def check(self, settings: Settings) -> None:
        """Raise an InputError if the settings cannot work. It may import torch."""
        from fedcss.learning.backbones import check_backbone

        check_backbone(settings.model)

    def first_step(self) -> object | None:
        """All about the strategy that decides the model of step 0, so that runs can share it."""
        return None

    @abstractmethod
    def server(self, settings: Settings) -> ServerHalf: ...

    @abstractmethod
    def site(self, turn: Turn) -> SiteHalf: ...

    @abstractmethod
    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        """Apply a global model; the indices that it gives refer to `classes`."""
