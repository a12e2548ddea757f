"""A site's side of the protocol: it shows the strategy only what the site may see now."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fedcss.core.errors import InputError, RunError
from fedcss.core.payloads import Arrays, Payload
from fedcss.data.partition import Holdings
from fedcss.data.view import View, scoring_view, training_view
from fedcss.engine.gate import CONFUSIONS, Gate
from fedcss.engine.messages import Reply, Request
from fedcss.engine.plan import source_of, strategy_of
from fedcss.learning.device import within
from fedcss.method.pixels import label_maps_of
from fedcss.method.protocol import Predictor, Turn
from fedcss.metrics.confusion import Confusion, confusion_matrix
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.files import explain

SCORING_CHUNK = 128


@dataclass(frozen=True)
class SiteHost:
    """It keeps nothing in memory between requests, so any worker can answer any of them."""

    settings: Settings
    steps: tuple[Step, ...]
    holdings: Holdings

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
        strategy, source = strategy_of(self.settings), source_of(self.settings)
        model = load_arrays(request.download) if request.download else {}
        groups = {}
        payload = None
        if request.action == "begin":
            save_arrays(_previous(request.folder, request.step), model)
        elif request.action == "evaluate":
            payload = Payload(CONFUSIONS.name, self._score(model, self.steps[request.step]))
            shutil.rmtree(request.folder / "scratch", ignore_errors=True)
            _previous(request.folder, request.step - 1).unlink(missing_ok=True)
        else:
            retained = strategy.rereads and request.action == "train"
            view = training_view(source, self.holdings, request.step, retained=retained)
            groups = view.group_counts()
            half = strategy.site(self._turn(request, view))
            if request.action == "train":
                payload = half.train(request.round, model)
            else:
                half.remember(model)
        released = payload and Gate(self.settings).release(request.action, payload, model, groups)
        if not released:
            return Reply()
        save_arrays(request.upload, released.arrays)
        return Reply(released.kind)

    def _turn(self, request: Request, view: View) -> Turn:
        folder, step = request.folder, self.steps[request.step]
        taught = strategy_of(self.settings).distils and step.index and request.action == "train"
        previous = load_arrays(_previous(folder, step.index)) if taught else None
        scratch = folder / "scratch" / str(step.index)
        return Turn(self.settings, request.site, step, view, previous, folder / "shelf", scratch)

    def _score(self, model: Arrays, step: Step) -> Arrays:
        predict = strategy_of(self.settings).predictor(self.settings, model, step.classes)
        confusions = {}
        for part in ("test", "validation"):
            view = scoring_view(source_of(self.settings), self.holdings, part, step.classes)
            confusions[part] = torch.from_numpy(self._confusion(view, predict, step.classes))
        return confusions

    def _confusion(self, view: View, predict: Predictor, classes: tuple[str, ...]) -> Confusion:
        segmenting = self.settings.task == "segmentation"
        if not segmenting:
            view = view.take([at for at, example in enumerate(view.examples) if example.classes])
        total = np.zeros((len(classes), len(classes) + 1), np.int64)
        for chunk in view.chunks(SCORING_CHUNK):
            if segmenting:
                truth = label_maps_of(chunk, classes).numpy()
            else:
                truth = np.array([classes.index(one.classes[0]) for one in chunk.examples])
            total += confusion_matrix(truth, predict(chunk), len(classes))
        return total


def _previous(folder: Path, step: int) -> Path:
    return folder / "previous" / f"{step}.safetensors"
