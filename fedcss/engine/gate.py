"""The one gate: whatever crosses a site's boundary is checked, limited and recorded here."""

from collections.abc import Mapping, Sequence

from fedcss.core.errors import RunError
from fedcss.core.labels import SERVER
from fedcss.core.payloads import Arrays, Kind, Payload
from fedcss.engine.messages import Action, Request
from fedcss.engine.plan import strategy_of
from fedcss.privacy.min_count import withhold_small_classes
from fedcss.scenario.settings import Settings
from fedcss.store.journal import Message

MODEL_TO_SCORE = Kind("evaluation", {"model": "*"})
CONFUSIONS = Kind("evaluation", {"test": "test", "validation": "validation"})


class GateError(RunError):
    """A message was refused."""


class Gate:
    def __init__(self, settings: Settings) -> None:
        self.strategy = strategy_of(settings)
        self.privacy = settings.privacy

    def release(
        self, action: Action, payload: Payload, model: Arrays, groups: Mapping[str, int]
    ) -> Payload | None:
        """At the site: what may leave of a payload. `groups` counts what each class rests on."""
        kind = self._admit(payload, self._uploads(action), model)
        arrays = payload.arrays
        if kind.per_class:
            arrays = withhold_small_classes(arrays, groups, self.privacy.min_count)
        for name, array in arrays.items():
            if not array.sum().isfinite():
                raise GateError(f"'{name}' is not finite; try a lower training.learning_rate")
        return Payload(kind.name, arrays) if arrays else None

    def send(self, requests: Sequence[Request], model: Arrays) -> list[Message]:
        """At the server: record the model that goes out with some requests."""
        messages: list[Message] = []
        for request in (request for request in requests if request.download):
            if not messages:
                kind = MODEL_TO_SCORE if request.action == "evaluate" else self.strategy.download
                assert kind
                content = _content(self._admit(Payload(kind.name, model), [kind], model), model)
            messages.append(Message(request.step, request.round, SERVER, request.site, *content))
        return messages

    def receive(self, request: Request, payload: Payload, model: Arrays) -> Message:
        """At the server: check an upload again, and record it."""
        content = _content(
            self._admit(payload, self._uploads(request.action), model), payload.arrays
        )
        return Message(request.step, request.round, request.site, SERVER, *content)

    def _uploads(self, action: Action) -> Sequence[Kind]:
        return {"train": self.strategy.uploads, "evaluate": (CONFUSIONS,)}.get(action, ())

    def _admit(self, payload: Payload, declared: Sequence[Kind], model: Arrays) -> Kind:
        refusal = f"refused a message of '{self.strategy.name}'"
        kind = next((kind for kind in declared if kind.name == payload.kind), None)
        if kind is None:
            raise GateError(f"{refusal}: it does not declare the kind '{payload.kind}'")
        for name, array in payload.arrays.items():
            if not kind.field_of(name):
                raise GateError(f"{refusal}: '{name}' is not a declared field of '{kind.name}'")
            if kind.model_shaped:
                expected = () if name == "count" else model[name].shape if name in model else None
                if array.shape != expected:
                    raise GateError(f"{refusal}: '{name}' is not an array of the global model")
        return kind


def _content(kind: Kind, arrays: Arrays) -> tuple[str, str, int]:
    present = {kind.field_of(name) for name in arrays}
    fields = " ".join(field for field in kind.fields if field in present)
    return kind.name, fields, sum(array.nbytes for array in arrays.values())
