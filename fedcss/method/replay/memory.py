"""EndoCSS at the end of a step: select, generate, label, and keep the result on the shelf."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fedcss.core.labels import IGNORE
from fedcss.core.payloads import Arrays
from fedcss.learning.pseudo_labels import confident_labels, top_class
from fedcss.method.pixels import images_of, label_maps_of
from fedcss.method.protocol import Turn
from fedcss.method.replay.options import Replay
from fedcss.metrics.confusion import Scores, confusion_matrix, iou
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.files import write_text

CHUNK = 256

Segment = Callable[[Tensor], Iterator[Tensor]]
"""From images to their logits, in batches."""


def memorise(turn: Turn, replay: Replay, segment: Segment) -> None:
    """Add the step's classes to the site's replay."""
    view, classes = turn.view, turn.step.classes
    scores = _image_scores(turn, segment)
    ranked = {name: scores[:, classes.index(name)] for name in view.labelled}
    chosen = select_sources(ranked, min(replay.sources_per_class, replay.per_class))
    if not chosen:
        return
    positions = sorted({at for sources in chosen.values() for at in sources})
    sources = view.take(positions)
    picks: list[tuple[int, int]] = []
    used = [0] * len(positions)
    for best in chosen.values():
        for number in range(replay.per_class):
            source = positions.index(best[number % len(best)])
            picks.append((used[source], source))
            used[source] += 1
    seeds = [turn.seed("generator", content) for content in sources.digests()]
    samples, generators = replay.imitate(images_of(sources), seeds, max(used))
    images = torch.stack([samples[pick] for pick in picks])
    batches = [confident_labels(logits, replay.entropy_threshold) for logits in segment(images)]
    labels = torch.cat(batches).byte().cpu()

    step = turn.step.index
    shares = (labels.flatten().bincount(minlength=IGNORE + 1) / labels.numel()).tolist()
    record = {
        "sources": [example.item.id for example in sources.examples],
        "selected": {c: [view.examples[at].item.id for at in best] for c, best in chosen.items()},
        "pixel_shares": dict(zip(classes, shares, strict=False)),
        "ignored_share": shares[IGNORE],
    }
    write_text(turn.shelf / f"replay-{step}.json", json.dumps(record, indent=2))
    save_arrays(turn.shelf / f"generators-{step}.safetensors", generators)
    save_arrays(turn.shelf / f"replay-{step}.safetensors", {"images": images, "labels": labels})


def recall(turn: Turn) -> list[Arrays]:
    """The `images` of each earlier step's replay, with the `labels` that they were given then."""
    files = (turn.shelf / f"replay-{step}.safetensors" for step in range(turn.step.index))
    return [load_arrays(path) for path in files if path.exists()]


def select_sources(scores: Mapping[str, Scores], count: int) -> dict[str, Sequence[int]]:
    """For each class, the positions of its best images. NaN marks an image without the class."""
    ranked = {
        name: [int(at) for at in np.argsort(-values, kind="stable") if not np.isnan(values[at])]
        for name, values in scores.items()
    }
    return {name: best[:count] for name, best in ranked.items() if best}


def _image_scores(turn: Turn, segment: Segment) -> Scores:
    """(examples, classes): the IoU in each image."""
    classes = turn.step.classes
    scores = []
    for chunk in turn.view.chunks(CHUNK):
        guesses = (one for logits in segment(images_of(chunk)) for one in top_class(logits).cpu())
        for truth, guess in zip(label_maps_of(chunk, classes), guesses, strict=True):
            scores.append(iou(confusion_matrix(truth.numpy(), guess.numpy(), len(classes))))
    return np.array(scores).reshape(len(turn.view), len(classes))
