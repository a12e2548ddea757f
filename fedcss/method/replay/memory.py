"""EndoCSS at the end of a step: select, generate, label, and keep the result on the shelf."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedcss.core.labels import IGNORE
from fedcss.core.payloads import Arrays
from fedcss.learning.memory import at_once
from fedcss.learning.pseudo_labels import confident_labels, top_class
from fedcss.method.pixels import images_of, label_maps_of
from fedcss.method.protocol import Turn
from fedcss.method.replay.options import Replay
from fedcss.metrics.confusion import Scores, confusion_matrix, iou
from fedcss.store.arrays import DamagedFileError, load_arrays, save_arrays
from fedcss.store.files import write_json

CHUNK = 256
RECORD, SAMPLES, GENERATORS = "replay-{}.json", "replay-{}.safetensors", "generators-{}.safetensors"

Segment = Callable[[Tensor], Iterator[Tensor]]
"""From images to their logits, in batches."""


def memorise(turn: Turn, replay: Replay, segment: Segment) -> None:
    """Add the step's classes to the site's replay."""
    view, classes = turn.view, turn.step.classes
    wanted = _by_chance(turn, replay) if turn.mechanism else _by_merit(turn, replay, segment)
    if not wanted:
        return
    positions = sorted({at for sources in wanted.values() for at in sources})
    sources = view.take(positions)
    picks: list[tuple[int, int]] = []
    used = [0] * len(positions)
    for source in (positions.index(at) for sources in wanted.values() for at in sources):
        picks.append((used[source], source))
        used[source] += 1
    seeds = [turn.seed("generator", content) for content in sources.digests()]
    samples, generators = replay.imitate(images_of(sources), seeds, max(used))
    images = torch.stack([samples[pick] for pick in picks])
    batches = [confident_labels(logits, replay.entropy_threshold) for logits in segment(images)]
    labels = torch.cat(batches).byte().cpu()

    step, ids = turn.step.index, [example.item.id for example in view.examples]
    shares = (labels.flatten().bincount(minlength=IGNORE + 1) / labels.numel()).tolist()
    record = {
        "sources": [ids[at] for at in positions],
        "groups": [example.item.group for example in sources.examples],
        "selected": {c: list(dict.fromkeys(ids[at] for at in best)) for c, best in wanted.items()},
        "source_of_sample": [source for _, source in picks],
        "pixel_shares": dict(zip(classes, shares, strict=False)),
        "ignored_share": shares[IGNORE],
    }
    write_json(turn.shelf / RECORD.format(step), record)
    save_arrays(turn.shelf / GENERATORS.format(step), generators)
    save_arrays(turn.shelf / SAMPLES.format(step), {"images": images, "labels": labels})


def recall(turn: Turn) -> list[Arrays]:
    """The `images` of each earlier step's replay, with the `labels` that they were given then."""
    return [load_arrays(turn.shelf / SAMPLES.format(step)) for step in _steps_kept(turn)]


def records(turn: Turn) -> list[dict[str, Any]]:
    """What each earlier step's replay was made from."""
    return [read_record(turn.shelf / RECORD.format(step)) for step in _steps_kept(turn)]


def read_record(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise DamagedFileError(f"cannot read {path}: {error}") from None


def _steps_kept(turn: Turn) -> list[int]:
    """Any one of a step's files shows that it had replay, so the loss of another is an error."""
    return [
        step
        for step in range(turn.step.index)
        if any((turn.shelf / name.format(step)).exists() for name in (RECORD, SAMPLES, GENERATORS))
    ]


def replay_origins(turn: Turn) -> list[tuple[str, str]]:
    """The image and the group that each sample imitates."""
    return [
        (record["sources"][source], record["groups"][source])
        for record in records(turn)
        for source in record["source_of_sample"]
    ]


def select_sources(scores: Mapping[str, Scores], count: int) -> dict[str, Sequence[int]]:
    """For each class, the positions of its best images. NaN marks an image without the class."""
    ranked = {
        name: [int(at) for at in np.argsort(-values, kind="stable") if not np.isnan(values[at])]
        for name, values in scores.items()
    }
    return {name: best[:count] for name, best in ranked.items() if best}


def _by_merit(turn: Turn, replay: Replay, segment: Segment) -> dict[str, list[int]]:
    """For each class, the source of each of its samples."""
    classes, scores = turn.step.classes, _image_scores(turn, segment)
    ranked = {name: scores[:, classes.index(name)] for name in turn.view.labelled}
    chosen = select_sources(ranked, min(replay.sources_per_class, replay.per_class))
    return {c: [best[n % len(best)] for n in range(replay.per_class)] for c, best in chosen.items()}


def _by_chance(turn: Turn, replay: Replay) -> dict[str, list[int]]:
    """A ranking would let one image displace another, which differential privacy cannot allow."""
    assert turn.mechanism
    each, wanted = max(1, replay.per_class // replay.sources_per_class), dict[str, list[int]]()
    for at, example in enumerate(turn.view.examples):
        luck = np.random.default_rng(turn.seed("source", example.item.id)).random()
        if example.classes and luck < turn.mechanism.dp.replay_rate:
            wanted.setdefault(example.classes[0], []).extend([at] * each)
    return wanted


def _image_scores(turn: Turn, segment: Segment) -> Scores:
    """(examples, classes): the IoU in each image."""
    classes = turn.step.classes
    scores = []
    for chunk in turn.view.chunks(at_once(CHUNK, turn.settings.data.image_size)):
        guesses = (one for logits in segment(images_of(chunk)) for one in top_class(logits).cpu())
        for truth, guess in zip(label_maps_of(chunk, classes), guesses, strict=True):
            scores.append(iou(confusion_matrix(truth.numpy(), guess.numpy(), len(classes))))
    return np.array(scores).reshape(len(turn.view), len(classes))
