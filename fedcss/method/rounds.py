"""What a strategy's hooks are shown of a round, at a site and at the server."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedcss.core.payloads import Arrays, Payload
from fedcss.data.view import View
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.models.network import Network


@dataclass(frozen=True)
class SiteRound:
    """A round that a site has just worked through, as `Strategy.extra_uploads` sees it."""

    settings: Settings
    step: Step
    round: int
    view: View
    """The site's training images at this step, without its replay or exemplars."""
    model: Arrays
    """The model that the round began with."""
    network: "Network | None"
    """The network as the site has trained it. A method that shares statistics has none."""
    features: Callable[[], Mapping[str, "Tensor"]]
    """Call it to get (images, features) for each class that the site labels, by the class's name.

    A class may have no image. In segmentation a row is the mean of the head's features over one
    image's pixels of the class, and the background is a class too.
    """
    received: Mapping[str, Payload]
    """This round's payloads from `extra_downloads`, one for each kind in `downloads`, by name."""
    state: Arrays
    """Arrays that stay at the site. Change this dict to have them in later rounds and steps."""


@dataclass(frozen=True)
class ServerRound:
    """A round whose uploads have arrived, as `Strategy.aggregate` sees it."""

    settings: Settings
    step: Step
    round: int
    last: bool
    """Whether this is the last round of its step."""
    state: Arrays
    """Arrays that stay at the server. Change this dict to have them in later rounds and steps.

    They survive a resume, and are neither sent to a site nor stored in the run's model.
    """
    combine: Callable[[Arrays, Iterable[Payload]], Arrays]
    """The usual rule: the scenario's aggregator for weights, and `join` for statistics."""
