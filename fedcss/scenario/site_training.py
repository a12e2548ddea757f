"""A site's own training keys, which take the place of the scenario's at that site."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import model_serializer

from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Schedule, Training

LENGTHS = ("updates", "epochs")
"""The two ways to say how long a round is. Giving either one sets the other aside."""


class SiteTraining(Training):
    """The training keys in which one site differs from the scenario, at all of its steps."""

    @model_serializer(mode="wrap")
    def _own_keys_alone(self, dump: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        """Leave out the keys that the site has from the scenario, so that overrides reach them."""
        document = dump(self)
        return {key: document[key] for key in document if key in self.model_fields_set}

    def over(self, common: Training) -> Training:
        """Return the scenario's training with these keys in it.

        A site's own key also wins over the scenario's `later`. Only its own `later` wins over it.
        """
        own = {key: getattr(self, key) for key in self.model_fields_set - {"later"}}
        own_later = self.later.model_dump(exclude_none=True)
        for keys in (own, own_later):
            if keys.keys() & set(LENGTHS):
                keys |= dict.fromkeys(LENGTHS) | keys
        later = common.later.model_dump(exclude=set(own)) | own_later
        return common.model_copy(update={**own, "later": Schedule(**later)})

    def problems(self, common: Training) -> Iterator[Problem]:
        """Yield each key that is set here, and that all the sites must have in common."""
        shared = "all sites take part in the same rounds, so give it in the scenario's `training`"
        if "rounds" in self.model_fields_set:
            yield ("rounds",), shared
        if self.later.rounds:
            yield ("later", "rounds"), shared
        for step, where in enumerate([(), ("later",)]):
            ours, theirs = (one.at(step).encoder_rate_factor for one in (self.over(common), common))
            if (ours == 0) != (theirs == 0):
                cause = (
                    f"the scenario {'freezes' if ours != 0 else 'trains'} the encoder "
                    f"{'after' if step else 'at'} step 0, and it is frozen at all sites or at none"
                )
                yield (*where, "encoder_rate_factor"), cause
                return
