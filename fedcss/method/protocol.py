"""What the engine asks of a strategy. Importing this loads no torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.core.payloads import Arrays, Kind, Payload
from fedcss.core.seeds import derive_seed
from fedcss.core.version import code_digest
from fedcss.data.view import View
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Named, Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedcss.privacy.noise import Mechanism


@dataclass(frozen=True)
class Turn:
    """All that a site half can reach. One is made for each message, so nothing lingers."""

    settings: Settings
    site: str
    steps: tuple[Step, ...]
    """Up to the present one."""
    view: View
    """The site's training images at this step."""
    previous: Arrays | None
    """The model of the step before, if the strategy `distils`."""
    shelf: Path
    """For what the strategy keeps. A message may be repeated, so name files by their step."""
    scratch: Path
    """For what can be computed again. It is emptied when the step ends."""
    mechanism: "Mechanism | None" = None
    """Set under differential privacy for images or groups."""
    withheld: tuple[str, ...] = ()
    """The keys of the classes that a secure sum leaves out, because only one site has them."""

    @property
    def step(self) -> Step:
        return self.steps[-1]

    def teacher(self) -> Arrays:
        """The model of the step before, for a strategy that cannot do without it."""
        if not self.previous:
            raise InputError(
                f"strategy.name: {self.settings.strategy.name} asks for the previous model at step "
                f"{self.step.index}; that needs `distils = True`, and a step after the first"
            )
        return self.previous

    def seed(self, *purpose: object) -> int:
        """Under differential privacy, not even the draws of other images may be predictable."""
        root = self.mechanism.secret if self.mechanism else self.settings.seed
        return derive_seed(root, self.site, self.step.index, *purpose)

    def scratch_file(self, name: str, module: str) -> Path:
        """For arrays that a module can compute again. What other code has left is never read."""
        return self.scratch / f"{name}-{code_digest(module)}.safetensors"

    def kept(self, name: str) -> list[Path]:
        """The files that earlier steps have shelved under a name such as `replay-{}.json`."""
        paths = (self.shelf / name.format(step) for step in range(self.step.index))
        return [path for path in paths if path.exists()]


class SiteHalf(ABC):
    """The part of a strategy that runs where the images are."""

    @abstractmethod
    def train(self, round_index: int, model: Arrays) -> Payload | None:
        """One round's upload, if any. `model` holds what the strategy's `download` admits."""

    def remember(self, model: Arrays) -> None:  # noqa: B027
        """Take a last look at the step's images with its final model, if the strategy `keeps`."""


class ServerHalf(ABC):
    """The part of a strategy that runs on the server. It is never handed data."""

    @abstractmethod
    def grow(self, model: Arrays, step: Step) -> Arrays:
        """The model that a step starts from. Step 0 gets what the strategy `prepare`s."""

    @abstractmethod
    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        """The model after a round. The uploads come in site order, and there may be none."""


class Predictor(ABC):
    """A model, ready to be applied. The highest score wins, and minus infinity is no answer."""

    @abstractmethod
    def scores(self, view: View) -> Iterator["Tensor"]:
        """A few images at a time: (images, classes), and for segmentation (size, size) of each."""

    @abstractmethod
    def module(self) -> "nn.Module":
        """The same as one network, on (images, 3, size, size) with values from 0 to 255."""


def is_shipped(cls: type) -> bool:
    """Whether a class is one of fedcss's, and not a user's own."""
    return cls.__module__.startswith("fedcss.")


class Strategy(Named):
    """A method together with its scenario keys."""

    task: ClassVar[Task]
    uploads: ClassVar[tuple[Kind, ...]]
    """All that a site may send. The gate refuses anything else."""
    download: ClassVar[Kind | None] = None
    """What sites are sent of the global model, if they need any of it."""
    distils: ClassVar[bool] = False
    """Sites are sent the previous step's model when a step begins."""
    pooled: ClassVar[bool] = False
    """All the data goes to one site, in one step."""
    rereads: ClassVar[bool] = True
    """Sites are shown the arrivals that the scenario retains, as well as the new ones."""

    @classmethod
    def authors(cls, hook: str) -> list[type]:
        """The classes that define a hook, beginning with the one whose definition is in force."""
        return [one for one in cls.__mro__ if hook in vars(one)]

    @classmethod
    def overrides(cls, *hooks: str) -> bool:
        """Whether a user's own code defines any of these hooks."""
        return any(not is_shipped(one) for hook in hooks for one in cls.authors(hook))

    def sends(self, settings: Settings) -> tuple[Kind, ...]:
        """`uploads`, for a strategy whose messages depend on the settings."""
        return self.uploads

    def receives(self, settings: Settings) -> Kind | None:
        """`download`, likewise."""
        return self.download

    @property
    def keeps(self) -> bool:
        """Sites are sent the final model of every step but the last, to `remember` with."""
        return False

    def personal(self, settings: Settings) -> bool:
        """Each site has a model of its own."""
        return False

    def stays(self, settings: Settings, trained: Arrays) -> Arrays:
        """What a site keeps for its own model, instead of sending it."""
        return {}

    def moving(self, settings: Settings, model: Arrays, step: Step) -> Arrays:
        """The arrays of the model that an upload of weights may change."""
        return {}

    def rounds(self, settings: Settings, step: Step) -> int:
        return 1

    def exposures(self, settings: Settings, step: Step) -> int:
        """Under differential privacy: the noisy sums behind one upload."""
        return 1

    def uses_units_once(self) -> bool:
        """Under differential privacy, no image or group is behind two uploads."""
        return False

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        """What cannot work together, found without torch."""
        return iter(())

    def remarks(self, settings: Settings) -> Iterator[str]:
        """What a user should know before it runs."""
        return iter(())

    def check(self, settings: Settings) -> None:
        """Raise an InputError if the settings cannot work. It may import torch."""
        from fedcss.learning.backbones import check_backbone

        check_backbone(settings.model)

    def prepare(self, settings: Settings, public: View) -> Arrays:
        """What the model holds before step 0, from public images alone."""
        return {}

    def first_step(self) -> object | None:
        """All about the strategy that decides the model of step 0, so that runs can share it."""
        return None

    @abstractmethod
    def server(self, settings: Settings) -> ServerHalf: ...

    @abstractmethod
    def site(self, turn: Turn) -> SiteHalf: ...

    @abstractmethod
    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        """Apply a model; its scores follow the order of `classes`."""
