"""A site's side of the protocol: it shows the strategy only what the site may see now."""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path

import torch

from fedcss.core.errors import DamagedFileError, InputError, RunError
from fedcss.core.payloads import Arrays, Payload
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
from fedcss.engine.uploading import Uploader, download_of, reply_with
from fedcss.method.protocol import ClientContext, Strategy
from fedcss.privacy.noise import Mechanism
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.cache import once
from fedcss.store.client_state import ClientState
from fedcss.store.files import explain


def own_arrays(site_folder: Path) -> ClientState:
    """What a site has trained and not shared."""
    return ClientState(site_folder / "own")


@dataclass(frozen=True)
class SiteHost:
    """It answers the server's requests for one site.

    It keeps nothing in memory between requests, so any worker can answer any of them.
    """

    settings: Settings
    steps: tuple[Step, ...]
    client_data: ClientData
    source: Source
    secure_sum: secure.SecureSum
    deployed: bool = False
    """The site is a real one, whose folder lies beside those of the other runs that it serves."""

    @cached_property
    def strategy(self) -> Strategy:
        return strategy_of(self.settings)

    def answer(self, request: Request) -> Reply:
        """Do what the request asks. A failure becomes a reply that names its cause."""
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
        download = download_of(request)
        if request.action == "mask":
            return self._reply(request, secure.mask(self.secure_sum, request, download))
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
        uploader = Uploader(Gate(self.settings), request, context, own_arrays(request.folder))
        if terms := privacy_terms(self.settings, self.steps):
            return uploader.upload_on_account(Ledger(request.folder, terms, deployed=self.deployed))
        return uploader.upload(model)

    def _evaluate(self, request: Request, model: Arrays) -> Reply:
        step = self.steps[request.step]
        predictor = self.strategy.predictor(self.settings, model, step.classes)
        scorer = Scorer(self.settings, predictor, step.classes)
        test, validation = (
            scoring_view(self.source, self.client_data, part, step.classes)
            for part in ("test", "validation")
        )
        if request.action == "validate":
            scores = scorer.validate(validation)
        else:
            final = step == self.steps[-1]
            scores = scorer.report(test, validation, request.folder, step.index, final=final)
            shutil.rmtree(request.folder / "scratch", ignore_errors=True)
            _previous(request.folder, request.step - 1).unlink(missing_ok=True)
        return self._reply(request, Payload(CONFUSIONS.name, scores))

    def _reply(self, request: Request, payload: Payload) -> Reply:
        released = Gate(self.settings).release(request, self.steps[request.step], payload, {}, None)
        return reply_with(request, [released])

    def _context(self, request: Request) -> ClientContext:
        folder, index = request.folder, request.step
        retained = request.action == "train" and self.strategy.rereads
        view = training_view(self.source, self.client_data, index, retained=retained)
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


def _previous(folder: Path, step: int) -> Path:
    return folder / "previous" / f"{step}.safetensors"
