"""One round of local training, whatever the task: plainly, or by DP-SGD."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fedcss.aggregators.base import aggregator_of
from fedcss.core.labels import BACKGROUND, class_key
from fedcss.core.payloads import WEIGHTS, Payload
from fedcss.device import global_seed
from fedcss.method.protocol import Client, ClientContext
from fedcss.method.weights.training import train_round
from fedcss.models.network import Network

Loss = Callable[[Tensor], Tensor]
"""A function from the indices of some examples to their loss."""


@dataclass(frozen=True)
class Recipe:
    """What a strategy has decided about training at one site and step."""

    objective: Callable[[Any], Tensor]
    """Returns the loss of a batch."""
    marginal: bool
    """Whether the site leaves alone the new classes that only other sites label."""
    trains_encoder: bool
    """Whether the encoder learns at this step."""


class WeightsClient(Client):
    """Trains a network on the site's current images, followed by the examples that it has kept."""

    def __init__(self, recipe: Recipe, context: ClientContext) -> None:
        self.context = context
        self.marginal = recipe.marginal
        self.training = context.settings.training.at(context.step.index)
        self.frozen = not recipe.trains_encoder

    @abstractmethod
    def held_classes(self) -> Collection[str]:
        """Return the names of the classes that the site has current or kept examples of."""

    def kept_origins(self) -> list[tuple[str, str]]:
        """Return the image and the group that each kept example stems from, for DP-SGD."""
        return []

    def fit(
        self,
        network: Network,
        loss_of: Loss,
        batches: Sequence[Tensor],
        round_index: int,
        auxiliary: nn.Module | None = None,
    ) -> None:
        """Train the network for one round, with one update for each batch of example indices.

        An `auxiliary` module is trained along with it. Under DP-SGD only the number of batches
        counts, as their examples are drawn by unit.
        """
        factors = self._rate_factors(network) | ({auxiliary: 1} if auxiliary else {})
        with global_seed(self.context.seed(round_index, "dropout")):
            self._descend(factors, loss_of, batches, round_index)

    def _descend(
        self,
        factors: dict[nn.Module, float],
        loss_of: Loss,
        batches: Sequence[Tensor],
        round_index: int,
    ) -> None:
        proximal_mu = aggregator_of(self.context.settings).proximal_strength
        if mechanism := self.context.mechanism:
            from fedcss.privacy.dp_sgd import PrivateDescent

            stream = mechanism.stream(self.context.step.index, round_index, "gradients")
            descent = PrivateDescent(mechanism, stream, loss_of, self.training.batch_size)
            drawn = descent.draw(self._units(), len(batches))
            train_round(factors, descent, drawn, self.training, round_index, proximal_mu)
        else:
            train_round(
                factors,
                lambda _, at: loss_of(at).backward(),
                batches,
                self.training,
                round_index,
                proximal_mu,
            )

    def upload(self, network: Network, examples: int) -> Payload:
        """Pack the trained arrays, with the number of examples that weighs them at the server.

        Under differential privacy that number is private, so every site sends 1.
        """
        count = 1 if self.context.settings.privacy.dp else examples
        return Payload(WEIGHTS.name, network.trained() | {"count": torch.tensor(count)})

    def fix_what_is_not_ours(self, network: Network) -> None:
        """Freeze the parts of the network that this site should neither train nor send.

        They are an encoder that does not learn at this step, and the classifier's rows for the new
        classes that only other sites label. With a class-aware aggregator, so is the row of any
        class that the site has no example of.
        """
        step, settings = self.context.step, self.context.settings
        if self.frozen:
            network.encoder.requires_grad_(False)
        if not self.marginal:
            return
        foreign = set(step.new) - set(self.context.view.labelled)
        if aggregator_of(settings).class_aware and not settings.privacy.dp:
            foreign |= set(step.classes) - set(self.held_classes())
        for name in foreign - {BACKGROUND}:
            network.classifier[class_key(name)].requires_grad_(False)

    def _rate_factors(self, network: Network) -> dict[nn.Module, float]:
        factor = 0 if self.frozen else self.training.encoder_rate_factor
        if factor is None:
            factor = network.encoder.rate_factor if self.context.settings.model.pretrained else 1
        factors = {network.encoder: factor} | dict.fromkeys(network.outside_encoder(), 1)
        return {module: factor for module, factor in factors.items() if factor}

    def _units(self) -> list[Tensor]:
        """The examples of each image or group. Replay belongs to the unit that it came from."""
        assert self.context.mechanism
        origins = [(one.item.id, one.item.group) for one in self.context.view.examples]
        members = defaultdict(list)
        for index, (image, group) in enumerate(origins + self.kept_origins()):
            members[group if self.context.mechanism.dp.unit == "group" else image].append(index)
        return [torch.tensor(indices) for indices in members.values()]
