"""The experimenter's instrument: what a site reports of a model on its held-out images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fedcss.core.memory import at_once
from fedcss.core.payloads import Arrays
from fedcss.data.view import View
from fedcss.method.protocol import Predictor
from fedcss.metrics import calibration
from fedcss.metrics.confusion import Confusion, confusion_matrix
from fedcss.metrics.per_image import metrics_of
from fedcss.metrics.sums import CONFUSION, Sums
from fedcss.metrics.tallies import ClassificationTally, Labels, SegmentationTally, Tally
from fedcss.models.inputs import own_label_maps
from fedcss.scenario.settings import Settings
from fedcss.store.files import write_csv
from fedcss.store.image_scores import image_table

CHUNK = 512
RELIABILITY = "reliability"


def top_classes(scores: torch.Tensor) -> torch.Tensor:
    """-1 where the model knows no class."""
    best, classes = scores.max(1)
    return classes.where(best > -torch.inf, -1).cpu()


@dataclass(frozen=True)
class Scorer:
    """It scores one model, whose scores follow the order of `classes`, on a site's images."""

    settings: Settings
    predictor: Predictor
    classes: tuple[str, ...]

    def validate(self, validation: View) -> Arrays:
        """Within a step, the test images stay unseen."""
        return {"validation": torch.from_numpy(self._confusion(validation))}

    def report(
        self, test: View, validation: View, folder: Path, step: int, *, final: bool
    ) -> Arrays:
        """Return a site's upload at the end of a step, and keep its images' scores in its folder.

        Corruptions are scored after the final step alone.
        """
        arrays, tables = {}, []
        for part, view in (("test", test), ("validation", validation)):
            sums = self.score(view, image_table(folder, step, part))
            arrays[part] = sums.pop(CONFUSION)
            if RELIABILITY in sums:
                tables.append(sums.pop(RELIABILITY))
            arrays |= {f"{part}/{name}": array for name, array in sums.items()}
        if tables:
            arrays[RELIABILITY] = np.stack(tables)
        if final and (conditions := self.settings.evaluation.conditions):
            views = (replace(test, corruption=one, passing=True) for one in conditions)
            arrays["corrupted"] = np.stack([self._confusion(view) for view in views])
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def score(self, view: View, table: Path) -> Sums:
        """Return the sums of a view, and write its images' scores to the private file `table`.

        In classification, images of classes that the view does not label are left out.
        """
        view, more = self._scorable(view), {}
        items = [example.item for example in view.examples]
        given = self.classes, metrics_of(self.settings), [item.group for item in items]
        tally: Tally
        if self.settings.task == "segmentation":
            tally = segmented = SegmentationTally(*given)
            for image in self._segmented(view):
                segmented.add(*image)
        else:
            tally = classified = ClassificationTally(*given)
            more[RELIABILITY] = np.zeros((len(calibration.TEMPERATURES), calibration.BINS, 4))
            for scores, predicted, truth in self._classified(view):
                classified.add(scores, predicted, truth)
                more[RELIABILITY] += calibration.reliability(scores, truth)
        rows = ((items[at].id, items[at].group, *row) for at, row in tally.rows())
        write_csv(table, ("image", "group", *tally.header), rows, private=True)
        return tally.sums() | more

    def _confusion(self, view: View) -> Confusion:
        answers = self._segmented if self.settings.task == "segmentation" else self._classified
        confusion = np.zeros((len(self.classes), len(self.classes) + 1), np.int64)
        for _, predicted, truth, *_ in answers(self._scorable(view)):
            confusion += confusion_matrix(truth, predicted, len(self.classes))
        return confusion

    def _scorable(self, view: View) -> View:
        if self.settings.task == "segmentation":
            return view
        return view.take([at for at, example in enumerate(view.examples) if example.classes])

    def _segmented(self, view: View) -> Iterator[tuple[NDArray[Any], Labels, Labels, Labels]]:
        """Yield each image's scores, top classes and true labels, and the last at its own size."""
        for chunk in view.chunks(at_once(CHUNK, view.source.image_size)):
            truths = own_label_maps(chunk, self.classes)
            for scores in self.predictor.scores(chunk):
                answers = scores.float().cpu().numpy(), top_classes(scores).numpy()
                for one, top, own in zip(*answers, islice(truths, len(scores)), strict=True):
                    truth = Image.fromarray(own).resize(top.shape[::-1], Image.Resampling.NEAREST)
                    yield one, top, np.asarray(truth), own

    def _classified(self, view: View) -> Iterator[tuple[NDArray[Any], Labels, Labels]]:
        """Yield the scores, top classes and true classes of a few images at a time."""
        for chunk in view.chunks(at_once(CHUNK, view.source.image_size)):
            truths = np.array([self.classes.index(one.classes[0]) for one in chunk.examples])
            for scores in self.predictor.scores(chunk):
                truth, truths = truths[: len(scores)], truths[len(scores) :]
                yield scores.cpu().numpy(), top_classes(scores).numpy(), truth
