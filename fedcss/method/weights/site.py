"""One round of local training, whatever the task: plainly, or by DP-SGD."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fedcss.core.labels import BACKGROUND, class_key
from fedcss.core.payloads import WEIGHTS, Payload
from fedcss.learning.device import global_seed
from fedcss.learning.network import Network
from fedcss.learning.training import train_round
from fedcss.method.protocol import SiteHalf, Turn
from fedcss.method.weights.aggregation import aggregator_of
from fedcss.method.weights.base import WeightsMethod

Loss = Callable[[Tensor], Tensor]
"""Of the examples with the given indices."""


class WeightsSite(SiteHalf):
    """The examples are the current images, followed by what the site has kept."""

    def __init__(self, method: WeightsMethod[Any], turn: Turn) -> None:
        self.turn = turn
        self.marginal = method.marginal
        self.training = turn.settings.training.at(turn.step.index)
        self.frozen = not method.trains_encoder(turn.settings, turn.step)

    @abstractmethod
    def held_classes(self) -> Collection[str]:
        """Those that the site has examples of."""

    def kept_origins(self) -> list[tuple[str, str]]:
        """The image and the group that each kept example stems from."""
        return []

    def fit(
        self,
        network: Network,
        loss_of: Loss,
        batches: Sequence[Tensor],
        round_index: int,
        companion: nn.Module | None = None,
    ) -> None:
        """A `companion` is trained along with the network."""
        factors = self._rate_factors(network) | ({companion: 1} if companion else {})
        with global_seed(self.turn.seed(round_index, "dropout")):
            self._descend(factors, loss_of, batches, round_index)

    def _descend(
        self,
        factors: dict[nn.Module, float],
        loss_of: Loss,
        batches: Sequence[Tensor],
        round_index: int,
    ) -> None:
        pull = aggregator_of(self.turn.settings).pull
        if mechanism := self.turn.mechanism:
            from fedcss.privacy.dp_sgd import PrivateDescent

            stream = mechanism.stream(self.turn.step.index, round_index, "gradients")
            descent = PrivateDescent(mechanism, stream, loss_of, self.training.batch_size)
            drawn = descent.draw(self._units(), len(batches))
            train_round(factors, descent, drawn, self.training, round_index, pull)
        else:
            train_round(
                factors,
                lambda _, at: loss_of(at).backward(),
                batches,
                self.training,
                round_index,
                pull,
            )

    def upload(self, network: Network, examples: int) -> Payload:
        """Under differential privacy, every site counts as one."""
        count = 1 if self.turn.settings.privacy.dp else examples
        return Payload(WEIGHTS.name, network.trained() | {"count": torch.tensor(count)})

    def fix_what_is_not_ours(self, network: Network) -> None:
        """A new class's row is left to the sites that label it: to the others it is background.

        With a class-aware aggregator, so is the row of any class that the site has no example of.
        """
        step, settings = self.turn.step, self.turn.settings
        if self.frozen:
            network.encoder.requires_grad_(False)
        if not self.marginal:
            return
        foreign = set(step.new) - set(self.turn.view.labelled)
        if aggregator_of(settings).class_aware and not settings.privacy.dp:
            foreign |= set(step.classes) - set(self.held_classes())
        for name in foreign - {BACKGROUND}:
            network.classifier[class_key(name)].requires_grad_(False)

    def _rate_factors(self, network: Network) -> dict[nn.Module, float]:
        factor = 0 if self.frozen else self.training.encoder_rate_factor
        if factor is None:
            factor = network.encoder.rate_factor if self.turn.settings.model.pretrained else 1
        factors = {network.encoder: factor} | dict.fromkeys(network.outside_encoder(), 1)
        return {module: factor for module, factor in factors.items() if factor}

    def _units(self) -> list[Tensor]:
        """The examples of each image or group. Replay belongs to the unit that it imitates."""
        assert self.turn.mechanism
        origins = [(one.item.id, one.item.group) for one in self.turn.view.examples]
        members = defaultdict(list)
        for index, (image, group) in enumerate(origins + self.kept_origins()):
            members[group if self.turn.mechanism.dp.unit == "group" else image].append(index)
        return [torch.tensor(indices) for indices in members.values()]
