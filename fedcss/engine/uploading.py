"""A site's answer to `train`: from what the strategy makes to the files that leave."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fedcss.core.labels import ALL, class_key
from fedcss.core.payloads import WEIGHTS, Arrays, Payload, unpacked
from fedcss.device import on_device
from fedcss.engine import secure
from fedcss.engine.gate import Gate, part_name
from fedcss.engine.ledger import Ledger
from fedcss.engine.messages import Reply, Request
from fedcss.method.extras import make_upload, site_state
from fedcss.method.protocol import ClientContext
from fedcss.privacy.min_count import counted_for
from fedcss.store.arrays import arrays_digest, load_arrays, save_arrays
from fedcss.store.client_state import ClientState


def download_of(request: Request) -> Arrays:
    """Read the model as it was sent, which training has not changed. The server has verified it."""
    return load_arrays(request.download, verify=False) if request.download else {}


def reply_with(request: Request, released: Sequence[Payload]) -> Reply:
    """Write each payload that holds anything to its file, and name their kinds."""
    sent = [payload for payload in released if payload.arrays]
    for position, payload in enumerate(sent):
        save_arrays(request.upload_file(position), payload.arrays)
    return Reply(tuple(payload.kind for payload in sent))


@dataclass(frozen=True)
class Uploader:
    """It runs the strategy for one round at one site, and sends what the gate lets through."""

    gate: Gate
    request: Request
    context: ClientContext
    own: ClientState
    """Where the site keeps the weights that it trains and does not share."""

    def upload(self, model: Arrays) -> Reply:
        """Answer the request, where no differential privacy is asked for."""
        return self._send(*self._make(self.context, model))

    def upload_on_account(self, ledger: Ledger) -> Reply:
        """Answer under differential privacy, where noise repeats only if the whole upload does.

        The noise follows from the key, the data and all that was sent. If anything else has
        changed the upload, such as the replay, the ledger shows it and new noise is drawn.
        """
        request, context = self.request, self.context
        sent = download_of(request), context.previous or {}, *filter(None, [self._extras])
        inputs = [arrays_digest(arrays) for arrays in sent]
        secret = context.mechanism.secret if context.mechanism else ""
        if ledger.deployed and not context.mechanism:
            secret = secrets.token_hex()  # The site cannot know if the server's noise repeats.
        releases = self.gate.strategy.exposures(context.settings, context.step)
        with ledger.opened():
            for key, asked in ledger.requests(secret, request.step, request.round, inputs):
                charge = ledger.charge(request.step, request.round, releases, asked)
                if not ledger.affords(charge):
                    return replace(self._send([], []), budget_spent=True)
                if context.mechanism:
                    mechanism = replace(context.mechanism, secret=key, request=asked, drawn=[])
                    context = replace(context, mechanism=mechanism)
                made, released = self._make(context, download_of(request))
                if context.mechanism and not made:
                    return self._send([], [])
                epsilon = ledger.spend(charge, arrays_digest(released[0].arrays if made else {}))
                if epsilon is not None:
                    break
        return replace(self._send(made, released), epsilon=epsilon)

    @cached_property
    def _extras(self) -> Arrays:
        return load_arrays(self.request.extras) if self.request.extras else {}

    def _make(self, context: ClientContext, model: Arrays) -> tuple[list[Payload], list[Payload]]:
        """What the strategy would send, and what the gate lets through of each payload."""
        request, strategy = self.request, self.gate.strategy
        state = site_state(context).before(request.step, request.round)
        received = {kind.name: Payload(kind.name, {}) for kind in strategy.downloads}
        received |= {one.kind: one for one in unpacked(_on_device(self._extras))}
        context = replace(context, received=received, state=_on_device(state))
        payloads = map(self._without_own, make_upload(strategy, context, request.round, model))
        made = [self._with_groups(payload) for payload in payloads if payload.arrays]
        start = download_of(request) if context.settings.privacy.dp else model
        return made, self.gate.release_all(request, context.step, made, start, context.mechanism)

    def _without_own(self, made: Payload) -> Payload:
        """Keep the weights that stay at the site, and return the rest."""
        if made.kind != WEIGHTS.name:
            return made
        when = self.request.step, self.request.round
        trained = {name: array for name, array in made.arrays.items() if name != "count"}
        if not (own := self.gate.strategy.stays(self.context.settings, trained)):
            return made
        self.own.keep(*when, self.own.before(*when) | own)
        shared = {name: array for name, array in made.arrays.items() if name not in own}
        return replace(made, arrays=shared if len(own) < len(trained) else {})

    def _with_groups(self, made: Payload) -> Payload:
        view = self.context.view
        groups = view.group_counts() if made.groups is None else made.groups
        if not self.gate.declared(made.kind).per_class:
            groups = {ALL: len({example.item.group for example in view.examples}), **groups}
        return replace(made, groups=groups)

    def _send(self, made: Sequence[Payload], released: Sequence[Payload]) -> Reply:
        request, settings = self.request, self.context.settings
        pairs = list(zip(made, released, strict=True))
        withheld = () if settings.privacy.secure_aggregation else tuple(self._withheld(pairs))
        if self.gate.hides(request):
            step, start = self.context.step, download_of(request)
            released = [secure.hold_back(settings, request, step, start, pairs)]
        return replace(reply_with(request, released), withheld=withheld)

    def _withheld(self, pairs: Sequence[tuple[Payload, Payload]]) -> Iterator[str]:
        for position, (made, released) in enumerate(pairs):
            if not (kind := self.gate.declared(made.kind)).model_shaped:
                offered, sent = (set(map(counted_for, one.arrays)) for one in (made, released))
                for name in made.groups or ():
                    key = class_key(name)
                    if key not in sent and (kind.per_class or key in offered):
                        yield part_name(kind, name, beside=position > 0)


def _on_device(arrays: Arrays) -> Arrays:
    return {name: on_device(array) for name, array in arrays.items()}
