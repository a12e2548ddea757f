"""What the engine asks of a strategy. Importing this loads no torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.core.payloads import Arrays, Kind, Payload
from fedcss.core.seeds import derive_seed
from fedcss.core.version import code_digest
from fedcss.data.view import View
from fedcss.method.rounds import ServerRound, SiteRound
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Named, Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedcss.privacy.noise import Mechanism


@dataclass(frozen=True)
class ClientContext:
    """Everything that a client may see while it answers one request.

    The engine makes a new one for each request, so a client can keep nothing in memory. What it
    needs later, it writes to `storage`.
    """

    settings: Settings
    site: str
    steps: tuple[Step, ...]
    """The steps so far, of which the last is the present one."""
    view: View
    """The site's training images at this step."""
    previous: Arrays | None
    """The model of the step before, if the strategy `distils`."""
    storage: Path
    """A folder that outlasts the step. A request may be repeated, so name files by their step."""
    scratch: Path
    """A folder for what can be computed again. It is emptied when the step ends."""
    mechanism: "Mechanism | None" = None
    """The source of noise, under differential privacy for images or groups."""
    withheld: tuple[str, ...] = ()
    """The keys of the classes that a secure sum leaves out, because only one site has them."""
    received: Mapping[str, Payload] = field(default_factory=dict)
    """This round's payloads from `extra_downloads`, one for each kind in `downloads`, by name."""
    state: Arrays = field(default_factory=dict)
    """What the strategy's `extra_uploads` has kept at the site in earlier rounds."""

    @property
    def step(self) -> Step:
        """The present step."""
        return self.steps[-1]

    def teacher(self) -> Arrays:
        """Return the previous step's model, or raise an InputError that says why there is none."""
        if not self.previous:
            raise InputError(
                f"strategy.name: {self.settings.strategy.name} asks for the previous model at step "
                f"{self.step.index}; that needs `distils = True`, and a step after the first"
            )
        return self.previous

    def seed(self, *purpose: object) -> int:
        """Derive a seed for one purpose, such as `seed(round_index, "batches")`.

        It depends on the site and the step. Under differential privacy it also depends on a secret,
        so that nobody can predict the site's draws.
        """
        root = self.mechanism.secret if self.mechanism else self.settings.seed
        return derive_seed(root, self.site, self.step.index, *purpose)

    def scratch_file(self, name: str, module: str) -> Path:
        """Name a file for arrays that `module` can compute again. Other code gets another name."""
        return self.scratch / f"{name}-{code_digest(module)}.safetensors"

    def kept(self, name: str) -> list[Path]:
        """List the files in `storage` that earlier steps wrote, given a name like `a-{}.json`."""
        paths = (self.storage / name.format(step) for step in range(self.step.index))
        return [path for path in paths if path.exists()]


class Client(ABC):
    """The part of a strategy that runs at a site, where the images are."""

    @abstractmethod
    def train(self, round_index: int, model: Arrays) -> Payload | Sequence[Payload] | None:
        """Work for one round, and return a payload, several of different kinds, or None.

        `model` holds the arrays of the global model that the strategy `receives`.
        """

    def remember(self, model: Arrays) -> None:  # noqa: B027
        """Keep something of the step's images before they are gone, given its final model.

        This is called at the end of every step but the last, if the strategy `keeps`.
        """


class Server(ABC):
    """The part of a strategy that runs on the server. It is never handed data."""

    @abstractmethod
    def grow(self, model: Arrays, step: Step) -> Arrays:
        """Return the model that a step starts from, with room for the step's new classes.

        At step 0, `model` is what the strategy's `prepare` has returned.
        """

    @abstractmethod
    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        """Return the model after a round.

        The payloads come in site order, each with its `sender`, and there may be none. Arrays whose
        names begin with `server.` are checkpointed with the model, but never sent or exported.
        """


class Predictor(ABC):
    """A model, ready to be applied. The highest score wins, and minus infinity is no answer."""

    @abstractmethod
    def scores(self, view: View) -> Iterator["Tensor"]:
        """Yield the scores of the view's images, in order and a few images at a time.

        They are shaped (images, classes), or (images, classes, height, width) in segmentation.
        """

    @abstractmethod
    def module(self) -> "nn.Module":
        """Return the same model as one network, on (images, 3, height, width) from 0 to 255."""


EXTRA_HOOKS = ("extra_uploads", "extra_downloads", "aggregate", "personalise")
"""The hooks that add to the rounds of any strategy, whatever its client and server are."""


def is_shipped(cls: type) -> bool:
    """Whether a class is one of fedcss's, and not a user's own."""
    return cls.__module__.startswith("fedcss.")


class Strategy(Named):
    """A method of federated continual learning. Its fields are its keys under `strategy`.

    A strategy makes three things: a `client` for each request to a site, one `server`, and a
    `predictor` for scoring. It also declares what its sites send, so that the gate can check every
    message. Most methods need only a loss or a summary, and derive from one of the base classes in
    docs/plugins/strategies.md instead.
    """

    task: ClassVar[Task]
    uploads: ClassVar[tuple[Kind, ...]]
    """The kinds of payload that a site may send, with the usual one first.

    The gate refuses any other. Make this a property if it depends on the strategy's keys.
    """
    downloads: ClassVar[tuple[Kind, ...]] = ()
    """The kinds of payload that `extra_downloads` may send. The gate refuses any other."""
    distils: ClassVar[bool] = False
    """Set this to have sites sent the previous step's model, as a teacher, when a step begins."""
    pooled: ClassVar[bool] = False
    """Set this to move all the images to one site, in one step, as a ceiling to compare with."""
    rereads: ClassVar[bool] = True
    """Whether sites are shown the arrivals that the scenario retains, besides the new ones."""

    @classmethod
    def authors(cls, hook: str) -> list[type]:
        """The classes that define a hook, beginning with the one whose definition is in force."""
        return [one for one in cls.__mro__ if hook in vars(one)]

    @classmethod
    def overrides(cls, *hooks: str) -> bool:
        """Whether a user's own code defines any of these hooks."""
        return any(not is_shipped(one) for hook in hooks for one in cls.authors(hook))

    @classmethod
    def defines(cls, *hooks: str, base: type | None = None) -> bool:
        """Whether any of these hooks is not that of `base`, which by default is `Strategy`."""
        return any(getattr(cls, hook) is not getattr(base or Strategy, hook) for hook in hooks)

    def resolved(self, settings: Settings) -> "Strategy":
        """Return the algorithm that the settings pick, if one name stands for several."""
        return self

    def extra_uploads(self, site: SiteRound) -> Iterable[Payload]:
        """Return payloads to send beside the usual one, each of a kind in `uploads`.

        A site calls this after its work in a round, unless it had nothing to work on.
        """
        return ()

    def extra_downloads(self, model: Arrays, site: str, state: Arrays) -> Iterable[Payload]:
        """Return payloads for a site to train with, each of a kind in `downloads`.

        The server calls this before every round, with its `state`. A loss finds the payloads in
        `batch.received`. Draw no random numbers here, and change neither `model` nor `state`.
        """
        return ()

    def aggregate(self, model: Arrays, uploads: list[Payload], server: ServerRound) -> Arrays:
        """Return the model after a round, given every payload with its `sender`, in site order.

        Override this to re-weight the uploads before `super().aggregate`, or to train or replace
        arrays after it. An array that it does not return stays as it is. The global generators
        are seeded for the round. There may be no upload.
        """
        return server.combine(model, uploads)

    def personalise(self, model: Arrays, site: str, state: Arrays) -> Arrays:
        """Return the arrays that one site gets in place of the model's, given the server's `state`.

        The site then trains, distils and is scored with them, and the run stores a model for each
        site. It is also asked about sites that have sent nothing. Draw no random numbers here, and
        change neither `model` nor `state`.
        """
        return {}

    def receives(self, settings: Settings) -> Kind | None:
        """Declare what sites are sent of the global model. By default they are sent nothing."""
        return None

    @property
    def keeps(self) -> bool:
        """Whether clients are asked to `remember` at the end of every step but the last."""
        return False

    def personal(self, settings: Settings) -> bool:
        """Say whether each site keeps some weights that it trains, and is scored with them."""
        return False

    def stays(self, settings: Settings, trained: Arrays) -> Arrays:
        """Pick the trained arrays that a site keeps for its own model, instead of sending them."""
        return {}

    def moving(self, settings: Settings, model: Arrays, step: Step) -> Arrays:
        """Pick the arrays of the model that an upload of weights may change at this step."""
        return {}

    def rounds(self, settings: Settings, step: Step) -> int:
        """Return the number of rounds in a step."""
        return 1

    def exposures(self, settings: Settings, step: Step) -> int:
        """Count the noisy sums behind one upload, for the accountant of differential privacy."""
        return 1

    def uses_units_once(self) -> bool:
        """Say whether, under differential privacy, each image or group is in one upload alone."""
        return False

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        """Yield the key and the cause of each setting that cannot work. Do not import torch."""
        return iter(())

    def remarks(self, settings: Settings) -> Iterator[str]:
        """Yield the sentences that `check` and `run` show the user before anything trains."""
        return iter(())

    def check(self, settings: Settings) -> None:
        """Raise an InputError if the settings cannot work. It may import torch."""
        from fedcss.models.backbones import check_backbone

        check_backbone(settings.model)

    def prepare(self, settings: Settings, public: View) -> Arrays:
        """Return the arrays that the model holds before step 0, from public images alone."""
        return {}

    def whole(self, settings: Settings, model: Arrays) -> Arrays:
        """Return the final model as it is saved, with any fixed arrays that were never sent."""
        return model

    def first_step(self) -> object | None:
        """Return all about the strategy that decides the model of step 0, as plain values.

        Runs that agree in this and in their settings train step 0 once. None shares nothing.
        """
        return None

    @abstractmethod
    def server(self, settings: Settings) -> Server:
        """Make the server, which lives for the whole run."""

    @abstractmethod
    def client(self, context: ClientContext) -> Client:
        """Make the client that answers one request at one site."""

    @abstractmethod
    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        """Apply a model; its scores follow the order of `classes`."""
