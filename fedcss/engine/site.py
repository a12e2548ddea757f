"""A site's side of the protocol: it shows the strategy only what the site may see now."""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path

import torch

from fedcss.core.errors import InputError, RunError
from fedcss.core.payloads import Arrays, Payload
from fedcss.data.partition import Holdings
from fedcss.data.source import Source
from fedcss.data.view import View, scoring_view, training_view
from fedcss.engine import secure
from fedcss.engine.gate import CONFUSIONS, Gate
from fedcss.engine.ledger import Ledger, secret_in
from fedcss.engine.messages import Reply, Request
from fedcss.engine.plan import privacy_terms, strategy_of
from fedcss.engine.scoring import Scorer
from fedcss.learning.device import within
from fedcss.method.protocol import Strategy, Turn
from fedcss.privacy.noise import Mechanism
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.cache import once
from fedcss.store.files import explain
from fedcss.store.keepsakes import Keepsakes


def own_arrays(site_folder: Path) -> Keepsakes:
    """What a site has trained and not shared."""
    return Keepsakes(site_folder / "own")


@dataclass(frozen=True)
class SiteHost:
    """It keeps nothing in memory between requests, so any worker can answer any of them."""

    settings: Settings
    steps: tuple[Step, ...]
    holdings: Holdings
    source: Source
    secure_sum: secure.SecureSum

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
            return Reply(problems=(str(error),))
        except torch.OutOfMemoryError:
            advice = "lower training.batch_size or raise resources.gpus_per_site"
            return Reply(problems=(f"the GPU ran out of memory; {advice}",))
        except Exception as error:
            return Reply(problems=(explain(error, request.folder / "error.log"),))
        finally:
            torch.cuda.empty_cache()

    def _answer(self, request: Request) -> Reply:
        download = load_arrays(request.download) if request.download else {}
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
            self.strategy.site(self._turn(request)).remember(model)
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
        settings, turn = self.settings, self._turn(request)
        terms = privacy_terms(settings, self.steps)
        ledger = terms and Ledger(request.folder / "ledger.json", terms)
        cost = request.step, request.round, self.strategy.exposures(settings, turn.step)
        spent = bool(ledger and not ledger.affords(*cost))
        # Training changes the arrays that it is given, and clipping needs them as they were.
        start = load_arrays(request.download) if request.download and terms else model
        made = None if spent else self.strategy.site(turn).train(request.round, model)
        made = made and self._keep_what_stays(request, made)
        epsilon = ledger.spend(*cost) if ledger and made else None
        released = made and self._release(request, made, start, turn)
        if settings.privacy.secure_aggregation:
            released = secure.hold_back(settings, request, turn.step, start, made, released)
        return replace(_reply(request, released), epsilon=epsilon, budget_spent=spent)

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
        self, request: Request, payload: Payload, model: Arrays, turn: Turn | None = None
    ) -> Payload:
        groups, mechanism = (turn.view.group_counts(), turn.mechanism) if turn else ({}, None)
        step = self.steps[request.step]
        return Gate(self.settings).release(request, step, payload, model, groups, mechanism)

    def _turn(self, request: Request) -> Turn:
        folder, index, training = request.folder, request.step, request.action == "train"
        view = training_view(
            self.source, self.holdings, index, retained=training and self.strategy.rereads
        )
        taught = self.strategy.distils and index and training
        previous = load_arrays(_previous(folder, index)) if taught else None
        places = folder / "shelf", folder / "scratch" / str(index)
        mechanism = self._mechanism(folder, view)
        return Turn(
            self.settings, request.site, self.steps[: index + 1], view, previous, *places, mechanism
        )

    def _mechanism(self, folder: Path, view: View) -> Mechanism | None:
        if not (
            self.settings.privacy.record_dp and (terms := privacy_terms(self.settings, self.steps))
        ):
            return None
        secret = secret_in(folder, view.label_digests(self.steps[-1].classes))
        return Mechanism(terms.dp, terms.noise_multiplier, secret)


def _reply(request: Request, released: Payload | None) -> Reply:
    if not (released and released.arrays):
        return Reply()
    save_arrays(request.upload, released.arrays)
    return Reply(released.kind)


def _previous(folder: Path, step: int) -> Path:
    return folder / "previous" / f"{step}.safetensors"
