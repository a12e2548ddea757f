"""The one gate: whatever crosses a site's boundary is checked, limited and recorded here."""

from collections.abc import Mapping, Sequence

import torch

from fedcss.core.errors import RunError
from fedcss.core.labels import ALL, SERVER, class_key
from fedcss.core.payloads import MEMORY, Arrays, Kind, Payload, by_class, flatten, without
from fedcss.engine.messages import Action, Request
from fedcss.engine.plan import strategy_of
from fedcss.privacy import noise
from fedcss.privacy.min_count import withhold_small_classes
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.journal import Message

STAGES = ("setup", "share_keys", "collect_masked_vectors", "unmask")
SCORES = ("test", "validation", "reliability", "corrupted")

MODEL_TO_SCORE = Kind("evaluation", {"model": "*"})
PERSONAL = Kind("personal", {"model": "*"}, model_shaped=True)
CONFUSIONS = Kind("evaluation", {name: name for name in SCORES} | {"sums": "*/*"})
LAYOUT = Kind("layout", {"shapes": "*"})
"""Under secure aggregation, what a site answers in place of its upload: arrays with no content."""
MASKED = Kind("secure aggregation", {stage: stage for stage in STAGES})


class GateError(RunError):
    """A message was refused."""


def part_name(kind: Kind, label: str, *, beside: bool) -> str:
    """Name a class's arrays for `withheld.csv`, with their kind if it travels `beside` another."""
    if label == ALL and not kind.per_class:
        return kind.name
    return f"{kind.name}: {label}" if beside else label


class Gate:
    """The checks of one scenario. A site and the server each make their own."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.strategy = strategy_of(settings)
        self.privacy = settings.privacy

    def declared(self, name: str, kinds: Sequence[Kind] | None = None) -> Kind:
        """Find a kind among the strategy's `uploads`, or among those given, or refuse it."""
        for kind in self.strategy.uploads if kinds is None else kinds:
            if kind.name == name:
                return kind
        raise GateError(f"{self._refusal}: it does not declare the kind '{name}'")

    def release_all(
        self,
        request: Request,
        step: Step,
        payloads: Sequence[Payload],
        model: Arrays,
        mechanism: noise.Mechanism | None,
    ) -> list[Payload]:
        """At the site: what may leave of each payload of a round."""
        self._one_of_each_kind(payloads)
        if self.privacy.dp and len(payloads) > 1:
            raise GateError(f"{self._refusal}: privacy.dp accounts for one payload in a round")
        return [self.release(request, step, one, model, mechanism) for one in payloads]

    def release(
        self,
        request: Request,
        step: Step,
        payload: Payload,
        model: Arrays,
        mechanism: noise.Mechanism | None,
    ) -> Payload:
        """At the site: what may leave of a payload."""
        kind = self._admit(payload, self._uploads(request.action), model)
        arrays, groups = payload.arrays, payload.groups or {}
        dp = self.privacy.dp if request.action == "train" else None
        if kind.per_class and mechanism:
            arrays = self._noisy(request, kind, arrays, groups, mechanism)
        elif kind.model_shaped and dp and not self.privacy.record_dp:
            moving = self.strategy.moving(self.settings, model, step)
            arrays = noise.clipped(moving | arrays, model, dp.clip)
        elif dp and not (mechanism and mechanism.drawn):
            raise GateError(f"{self._refusal}: privacy.dp is set, and the site has added no noise")
        elif mechanism and len(set(mechanism.drawn)) < len(mechanism.drawn):
            raise GateError(f"{self._refusal}: the site has used the same noise twice")
        elif request.action == "train" and not (dp or kind.model_shaped):
            arrays = withhold_small_classes(arrays, groups, self.privacy.min_count)
        if kind.model_shaped and dp:
            if mechanism and any(kind.field_of(name) == "buffers" for name in arrays):
                cause = "BatchNorm statistics would leave without noise; set model.group_norm"
                raise GateError(f"{self._refusal}: {cause}")
            arrays = arrays | {"count": torch.tensor(1)}
        return Payload(kind.name, _finite(arrays))

    def outgoing(self, action: Action, model: Arrays) -> Arrays:
        """At the server: what sites are sent of the model."""
        kind = self._download(action)
        return {n: a for n, a in without(MEMORY, model).items() if kind and kind.field_of(n)}

    def send(self, request: Request, arrays: Arrays) -> Message:
        """At the server: record what goes out with a request."""
        kind = self._download(request.action)
        assert kind
        return Message(request.step, request.round, SERVER, request.site, *_content(kind, arrays))

    def admit_personal(self, arrays: Arrays, model: Arrays) -> Arrays:
        """At the server: check the arrays that one site is to get in place of the model's."""
        self._admit(Payload(PERSONAL.name, arrays), (PERSONAL,), without(MEMORY, model))
        return _finite(arrays)

    def send_extras(
        self, request: Request, payloads: Sequence[Payload], model: Arrays
    ) -> list[Message]:
        """At the server: check the payloads that go out beside the model, and record them."""
        self._one_of_each_kind(payloads)
        route = request.step, request.round, SERVER, request.site
        kinds = ((self._admit(one, self.strategy.downloads, model), one) for one in payloads)
        return [Message(*route, *_content(kind, _finite(one.arrays))) for kind, one in kinds]

    def receive(self, request: Request, payload: Payload, model: Arrays) -> Message:
        """At the server: check an upload again, and record it."""
        hidden = self.hides(request)
        kind = self._admit(payload, (LAYOUT,) if hidden else self._uploads(request.action), model)
        content = _content(kind, _finite(payload.arrays))
        return Message(request.step, request.round, request.site, SERVER, *content)

    def hides(self, request: Request) -> bool:
        """Whether the answer to a request goes into a secure sum."""
        return request.action == "train" and (request.masked or self.privacy.secure_aggregation)

    def _noisy(
        self,
        request: Request,
        kind: Kind,
        arrays: Arrays,
        groups: Mapping[str, float],
        mechanism: noise.Mechanism,
    ) -> Arrays:
        """Add noise, and keep the classes whose noisy count of groups reaches min_count.

        A true count would give itself away by what is withheld. Where the unit is the image, the
        sums count images, so the groups are counted beside them and that count stays at the site.
        """
        sums = by_class(arrays)
        if mechanism.dp.unit == "image":
            kind, by_key = noise.with_groups(kind), {class_key(c): n for c, n in groups.items()}
            for key, one in sums.items():
                one["groups"] = torch.tensor([by_key.get(key, 0)], dtype=torch.float64)
        random = mechanism.stream(request.step, request.round, "sums")
        noisy = noise.noisy_sums(flatten(sums), kind, mechanism.noise_multiplier, random)
        kept = set()
        for key, one in by_class(noisy).items():
            count = next(one[name] for name in ("groups", "frames", "counts") if name in one)
            if count >= self.privacy.min_count:
                kept.add(key)
        return {name: noisy[name] for name in arrays if name.partition("/")[0] in kept}

    @property
    def _refusal(self) -> str:
        return f"refused a message of '{self.strategy.name}'"

    def _download(self, action: Action) -> Kind | None:
        fixed = {"validate": MODEL_TO_SCORE, "evaluate": MODEL_TO_SCORE, "mask": MASKED}
        return fixed.get(action) or self.strategy.receives(self.settings)

    def _uploads(self, action: Action) -> Sequence[Kind]:
        if action == "train":
            return self.strategy.uploads
        fixed = {"validate": (CONFUSIONS,), "evaluate": (CONFUSIONS,), "mask": (MASKED,)}
        return fixed.get(action, ())

    def _admit(self, payload: Payload, declared: Sequence[Kind], model: Arrays) -> Kind:
        refusal, kind = self._refusal, self.declared(payload.kind, declared)
        for name, array in payload.arrays.items():
            if not kind.field_of(name):
                raise GateError(f"{refusal}: '{name}' is not a declared field of '{kind.name}'")
            if kind.per_class and not name.startswith(class_key("")):
                raise GateError(f"{refusal}: '{name}' names no class; use Payload.of_classes")
            if kind.model_shaped:
                expected = () if name == "count" else model[name].shape if name in model else None
                if array.shape != expected:
                    raise GateError(f"{refusal}: '{name}' is not an array of the global model")
        return kind

    def _one_of_each_kind(self, payloads: Sequence[Payload]) -> None:
        kinds = [payload.kind for payload in payloads]
        if twice := [kind for kind in kinds if kinds.count(kind) > 1]:
            raise GateError(f"{self._refusal}: it has two payloads of the kind '{twice[0]}'")


def _finite(arrays: Arrays) -> Arrays:
    for name, array in arrays.items():
        if not (array.sum().isfinite() or array.isfinite().all()):
            raise GateError(f"'{name}' is not finite; try a lower training.learning_rate")
    return arrays


def _content(kind: Kind, arrays: Arrays) -> tuple[str, str, int]:
    present = {kind.field_of(name) for name in arrays}
    fields = " ".join(field for field in kind.fields if field in present)
    return kind.name, fields, sum(array.nbytes for array in arrays.values())
