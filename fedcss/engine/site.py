"""A site's side of the protocol: it shows the strategy only what the site may see now."""

import itertools
import secrets
import shutil
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path

import torch

from fedcss.core.errors import DamagedFileError, InputError, RunError
from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, Payload, by_class
from fedcss.core.seeds import digest
from fedcss.data.partition import ClientData
from fedcss.data.source import Source
from fedcss.data.view import View, scoring_view, training_view
from fedcss.device import within
from fedcss.engine import secure
from fedcss.engine.gate import CONFUSIONS, Gate
from fedcss.engine.ledger import Ledger, secret_in
from fedcss.engine.messages import Reply, Request
from fedcss.engine.plan import privacy_terms, strategy_of
from fedcss.engine.scoring import Scorer
from fedcss.method.protocol import ClientContext, Strategy
from fedcss.privacy.accounting import Terms
from fedcss.privacy.noise import Mechanism
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import arrays_digest, load_arrays, save_arrays
from fedcss.store.cache import once
from fedcss.store.client_state import ClientState
from fedcss.store.files import explain


def own_arrays(site_folder: Path) -> ClientState:
    """What a site has trained and not shared."""
    return ClientState(site_folder / "own")


@dataclass(frozen=True)
class SiteHost:
    """It keeps nothing in memory between requests, so any worker can answer any of them."""

    settings: Settings
    steps: tuple[Step, ...]
    holdings: ClientData
    source: Source
    secure_sum: secure.SecureSum
    deployed: bool = False
    """The site is a real one, whose folder lies beside those of the other runs that it serves."""

    @cached_property
    def strategy(self) -> Strategy:
        return strategy_of(self.settings)

    def answer(self, request: Request) -> Reply:
        try:
            with within(self.settings.resources):
                return self._answer(request)
        except InputError as error:
            return Reply(problems=error.problems, bad_input=True)
        except RunError as error:
            return Reply(problems=(str(error),), damaged=isinstance(error, DamagedFileError))
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError):
                advice = "lower training.batch_size or raise resources.gpus_per_site"
                return Reply(problems=(f"the GPU ran out of memory; {advice}",))
            if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
                advice = "lower training.batch_size or data.image_size"
                return Reply(problems=(f"the machine ran out of memory; {advice}",))
            return Reply(problems=(explain(error, request.folder / "error.log"),))
        finally:
            torch.cuda.empty_cache()

    def _answer(self, request: Request) -> Reply:
        download = _download(request)
        if request.action == "mask":
            payload = secure.mask(self.secure_sum, request, download)
            return _reply(request, self._release(request, payload, {}))
        model = self._own_model(request, download)
        if request.action == "train":
            return self._train(request, model)
        if request.action in ("validate", "evaluate"):
            return self._evaluate(request, model)
        if request.action == "begin":
            save_arrays(_previous(request.folder, request.step), model)
        else:
            self.strategy.client(self._context(request)).remember(model)
        return Reply()

    def _own_model(self, request: Request, download: Arrays) -> Arrays:
        """A site that is sent nothing makes the untrained model itself."""
        if not self.strategy.personal(self.settings):
            return download
        if not download:
            grow, steps = self.strategy.server(self.settings).grow, self.steps[: request.step + 1]
            path = request.folder / "scratch" / f"untrained-{request.step}.safetensors"
            download = once(path, lambda: reduce(grow, steps, {}))
        trained = request.action in ("validate", "remember", "evaluate")
        return download | own_arrays(request.folder).before(request.step, request.round + trained)

    def _train(self, request: Request, model: Arrays) -> Reply:
        context = self._context(request)
        if self.strategy.distils and request.step:
            try:
                context = replace(
                    context, previous=load_arrays(_previous(request.folder, request.step))
                )
            except DamagedFileError:
                return Reply(lacks_previous=True)
        if terms := privacy_terms(self.settings, self.steps):
            return self._train_on_account(request, context, terms)
        return self._send(request, context, *self._upload(request, context, model))

    def _train_on_account(self, request: Request, context: ClientContext, terms: Terms) -> Reply:
        """Under differential privacy, noise repeats only where the whole upload does.

        The noise follows from the key, the data and the models that were sent. If anything else
        has changed the upload, such as the replay, the ledger shows it and new noise is drawn.
        """
        models = [arrays_digest(one) for one in (_download(request), context.previous or {})]
        secret = context.mechanism.secret if context.mechanism else ""
        if self.deployed and not context.mechanism:
            secret = secrets.token_hex()  # The site cannot know if the server's noise repeats.
        releases = self.strategy.exposures(self.settings, context.step)
        ledger = Ledger(request.folder, terms, deployed=self.deployed)
        with ledger.opened():
            for attempt in itertools.count():
                asked = digest(secret, request.step, request.round, models, attempt)
                charge = ledger.charge(request.step, request.round, releases, asked)
                if not ledger.affords(charge):
                    return replace(self._send(request, context, None, None), budget_spent=True)
                if context.mechanism:
                    context = replace(
                        context, mechanism=replace(context.mechanism, request=asked, drawn=[])
                    )
                made, released = self._upload(request, context, _download(request))
                if context.mechanism and not made:
                    return self._send(request, context, None, None)
                epsilon = ledger.spend(charge, arrays_digest(released.arrays if released else {}))
                if epsilon is not None:
                    break
        return replace(self._send(request, context, made, released), epsilon=epsilon)

    def _upload(
        self, request: Request, context: ClientContext, model: Arrays
    ) -> tuple[Payload | None, Payload | None]:
        """What the strategy would send, and what the gate lets through of it."""
        made = self.strategy.client(context).train(request.round, model)
        if not (made := made and self._keep_what_stays(request, made)):
            return None, None
        if made.groups is None:
            made = replace(made, groups=context.view.group_counts())
        start = _download(request) if self.settings.privacy.dp else model
        return made, self._release(request, made, start, context.mechanism)

    def _send(
        self,
        request: Request,
        context: ClientContext,
        made: Payload | None,
        released: Payload | None,
    ) -> Reply:
        settings, withheld = self.settings, tuple[str, ...]()
        kinds = (kind.name for kind in self.strategy.sends(settings) if kind.per_class)
        if made and released and made.kind in kinds and not settings.privacy.secure_aggregation:
            sent = by_class(released.arrays)
            withheld = tuple(name for name in made.groups or () if class_key(name) not in sent)
        if Gate(settings).hides(request):
            start = _download(request)
            released = secure.hold_back(settings, request, context.step, start, made, released)
        return replace(_reply(request, released), withheld=withheld)

    def _keep_what_stays(self, request: Request, made: Payload) -> Payload | None:
        trained = {name: array for name, array in made.arrays.items() if name != "count"}
        if own := self.strategy.stays(self.settings, trained):
            earlier = own_arrays(request.folder).before(request.step, request.round)
            own_arrays(request.folder).keep(request.step, request.round, earlier | own)
            if len(own) == len(trained):
                return None
        shared = {name: array for name, array in made.arrays.items() if name not in own}
        return replace(made, arrays=shared) if shared else None

    def _evaluate(self, request: Request, model: Arrays) -> Reply:
        step = self.steps[request.step]
        predictor = self.strategy.predictor(self.settings, model, step.classes)
        scorer = Scorer(self.settings, predictor, step.classes)
        test, validation = (
            scoring_view(self.source, self.holdings, part, step.classes)
            for part in ("test", "validation")
        )
        if request.action == "validate":
            scores = scorer.validate(validation)
        else:
            scores = scorer.report(test, validation, final=step == self.steps[-1])
            shutil.rmtree(request.folder / "scratch", ignore_errors=True)
            _previous(request.folder, request.step - 1).unlink(missing_ok=True)
        return _reply(request, self._release(request, Payload(CONFUSIONS.name, scores), {}))

    def _release(
        self, request: Request, payload: Payload, model: Arrays, mechanism: Mechanism | None = None
    ) -> Payload:
        step = self.steps[request.step]
        return Gate(self.settings).release(request, step, payload, model, mechanism)

    def _context(self, request: Request) -> ClientContext:
        folder, index = request.folder, request.step
        retained = request.action == "train" and self.strategy.rereads
        view = training_view(self.source, self.holdings, index, retained=retained)
        return ClientContext(
            self.settings,
            request.site,
            self.steps[: index + 1],
            view,
            previous=None,
            storage=folder / "shelf",
            scratch=folder / "scratch" / str(index),
            mechanism=self._mechanism(folder, view),
            withheld=request.withheld,
        )

    def _mechanism(self, folder: Path, view: View) -> Mechanism | None:
        if not (
            self.settings.privacy.record_dp and (terms := privacy_terms(self.settings, self.steps))
        ):
            return None
        secret = secret_in(folder, view.label_digests(self.steps[-1].classes))
        return Mechanism(terms.dp, terms.noise_multiplier, secret)


def _download(request: Request) -> Arrays:
    """The model as it was sent, which training has not changed. The server has verified it."""
    return load_arrays(request.download, verify=False) if request.download else {}


def _reply(request: Request, released: Payload | None) -> Reply:
    if not (released and released.arrays):
        return Reply()
    save_arrays(request.upload, released.arrays)
    return Reply(released.kind)


def _previous(folder: Path, step: int) -> Path:
    return folder / "previous" / f"{step}.safetensors"
