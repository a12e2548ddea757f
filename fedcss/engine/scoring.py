"""The experimenter's instrument: what a site reports of a model on its held-out images."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from fedcss.core.memory import at_once
from fedcss.core.payloads import Arrays
from fedcss.data.view import View
from fedcss.method.protocol import Predictor
from fedcss.metrics import calibration
from fedcss.metrics.confusion import Confusion, confusion_matrix
from fedcss.models.inputs import label_maps_of
from fedcss.scenario.settings import Settings

CHUNK = 512


def top_classes(scores: torch.Tensor) -> torch.Tensor:
    """-1 where the model knows no class."""
    best, classes = scores.max(1)
    return classes.where(best > -torch.inf, -1).cpu()


@dataclass(frozen=True)
class Scorer:
    settings: Settings
    predictor: Predictor
    classes: tuple[str, ...]

    def validate(self, validation: View) -> Arrays:
        """Within a step, the test images stay unseen."""
        return {"validation": torch.from_numpy(self._score(validation)[0])}

    def report(self, test: View, validation: View, *, final: bool) -> Arrays:
        """Corruptions are scored after the final step alone."""
        (tested, test_table), (validated, validation_table) = map(self._score, (test, validation))
        scores = {"test": tested, "validation": validated}
        if self.settings.task == "classification":
            scores["reliability"] = np.stack([test_table, validation_table])
        if final and (conditions := self.settings.evaluation.conditions):
            views = (replace(test, corruption=one, passing=True) for one in conditions)
            scores["corrupted"] = np.stack([self._score(view)[0] for view in views])
        return {name: torch.from_numpy(array) for name, array in scores.items()}

    def _score(self, view: View) -> tuple[Confusion, calibration.Reliability]:
        count, segmenting = len(self.classes), self.settings.task == "segmentation"
        if not segmenting:
            view = view.take([at for at, example in enumerate(view.examples) if example.classes])
        confusion = np.zeros((count, count + 1), np.int64)
        table = np.zeros((len(calibration.TEMPERATURES), calibration.BINS, 4))
        for chunk in view.chunks(at_once(CHUNK, view.source.image_size)):
            if segmenting:
                truths = label_maps_of(chunk, self.classes).numpy()
            else:
                truths = np.array([self.classes.index(one.classes[0]) for one in chunk.examples])
            for scores in self.predictor.scores(chunk):
                truth, truths = truths[: len(scores)], truths[len(scores) :]
                confusion += confusion_matrix(truth, top_classes(scores).numpy(), count)
                if not (segmenting or view.corruption):
                    table += calibration.reliability(scores.cpu().numpy(), truth)
        return confusion, table
