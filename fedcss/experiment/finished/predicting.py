"""`fedcss predict`: masks or calibrated probabilities for new images."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from PIL import Image
from torch import Tensor

from fedcss.core.errors import RunError
from fedcss.core.memory import at_once
from fedcss.core.seeds import digest
from fedcss.data.images import Range
from fedcss.data.source import Item, Source, readable_digest
from fedcss.data.view import View
from fedcss.device import single_precision
from fedcss.engine.events import Note, Notify
from fedcss.experiment.finished.new_inputs import absolute, input_views
from fedcss.experiment.finished.prediction_folder import LEGEND, TABLE, PredictionFolder, Row
from fedcss.experiment.finished.sheets import palette
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.finished.unlearnt import remarks_on_unlearnt
from fedcss.metrics.enlarging import enlarged_labels
from fedcss.store.files import atomic, write_csv

CHUNK = 64


def predict(
    run: StoredRun,
    inputs: Sequence[Path],
    out: Path,
    site: str | None,
    notify: Notify = lambda _: None,
    pixel_range: Range | None = None,
) -> Path:
    """Predict files or folders into `out`, and return the table that lists the results."""
    classes = run.summary["classes"]
    segmenting = run.scenario.task == "segmentation"
    model = digest(readable_digest(str(run.model_file(site))), classes)
    folder = PredictionFolder(out, model)
    views = input_views(run, site, inputs, folder.own_files(), pixel_range)
    items = [example.item for view in views for example in view.examples]
    images = [str(absolute(Path(item.id))) for item in items]
    masks = dict(zip(images, folder.mask_names(images), strict=True)) if segmenting else {}
    folder.check(images, [LEGEND, *masks.values()] if segmenting else [])
    with single_precision():
        scores = _scores(run, site, views)
        first = next(scores)
        for remark in remarks_on_unlearnt(run, site, first):
            notify(Note(run.summary["name"], remark))
        rows: dict[str, Row] = {}
        with folder.staging() as staged:
            for image, item, one in zip(images, items, chain([first], scores), strict=True):
                if not one.amax(0).isfinite().all():
                    raise RunError(f"{item.id}: the model gives no answer for it")
                if segmenting:
                    _write_mask(staged / masks[image], one, views[0].source, item)
                    rows[image] = [item.id, masks[image]]
                else:
                    best = classes[int(one.argmax())]
                    rows[image] = [item.id, best, *probabilities(one, run).tolist()]
            header = ["image", "prediction", *(f"p({name})" for name in classes)]
            if segmenting:
                header = ["image", "mask"]
                _write_legend(staged / LEGEND, classes)
            folder.commit(staged, header, rows, masks)
    return out / TABLE


def probabilities(scores: Tensor, run: StoredRun) -> Tensor:
    """The softmax of the scores, at the temperature that suited the validation images best."""
    return (scores / run.summary.get("temperature", 1.0)).softmax(-1)


def _scores(run: StoredRun, site: str | None, views: Sequence[View]) -> Iterator[Tensor]:
    """The scores of one image after another."""
    predictor = run.predictor(site)
    most = at_once(CHUNK, run.scenario.data.image_size, len(run.summary["classes"]))
    for view in views:
        for chunk in view.chunks(most):
            for scores in predictor.scores(chunk):
                yield from scores


def _write_mask(path: Path, scores: Tensor, source: Source, item: Item) -> None:
    """A palette PNG of the image's own size. What the model does not look at is background."""
    size = source.open(item.files[0]).size
    left, top, right, bottom = source.field_of_view(size)
    labels = enlarged_labels(scores.cpu().numpy(), bottom - top, right - left)
    mask = Image.new("L", size)
    mask.paste(Image.fromarray(labels), (left, top))
    mask.putpalette(palette(len(scores)).tobytes())
    with atomic(path, private=False) as partial:
        mask.save(partial, "PNG", bits=8)


def _write_legend(path: Path, classes: Sequence[str]) -> None:
    colours = palette(len(classes))
    rows = ([at, name, f"#{colours[at].tobytes().hex()}"] for at, name in enumerate(classes))
    write_csv(path, ["value", "class", "colour"], rows)
