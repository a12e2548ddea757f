"""EndoCSS at the end of a step: select sources, generate samples, label them, and keep them."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fedcss.core.errors import InputError
from fedcss.core.labels import IGNORE
from fedcss.core.memory import at_once
from fedcss.core.seeds import derive_seed
from fedcss.data.view import View
from fedcss.device import global_seed
from fedcss.losses.pseudo_labels import confident_labels, top_class
from fedcss.metrics.confusion import Scores, confusion_matrix, iou
from fedcss.models.inputs import images_of, label_maps_of
from fedcss.replay.buffer import ReplayBuffer
from fedcss.replay.generator import Replay, ReplaySamples

CHUNK = 256

Segment = Callable[[Tensor], Iterator[Tensor]]
"""From images to their logits, in batches."""


Sources = dict[str, list[int]]
"""For each class, the position in the view of each sample's source."""


def extend_replay(
    buffer: ReplayBuffer,
    replay: Replay,
    view: View,
    wanted: Sources,
    classes: Sequence[str],
    segment: Segment,
    seed: Callable[..., int],
) -> None:
    """Generate the wanted samples, label them with `segment`, and add them to the buffer."""
    if not wanted:
        return
    positions = sorted({at for sources in wanted.values() for at in sources})
    sources = view.take(positions)
    picks: list[tuple[int, int]] = []
    used = [0] * len(positions)
    for source in (positions.index(at) for sources in wanted.values() for at in sources):
        picks.append((used[source], source))
        used[source] += 1
    seeds = [seed("generator", content) for content in sources.digests()]
    samples, generators = _generate(replay, images_of(sources), seeds, max(used))
    images = torch.stack([samples[pick] for pick in picks])
    batches = [confident_labels(logits, replay.entropy_threshold) for logits in segment(images)]
    labels = torch.cat(batches).byte().cpu()

    ids = [example.item.id for example in view.examples]
    shares = (labels.flatten().bincount(minlength=IGNORE + 1) / labels.numel()).tolist()
    record = {
        "sources": [ids[at] for at in positions],
        "groups": [example.item.group for example in sources.examples],
        "selected": {c: list(dict.fromkeys(ids[at] for at in best)) for c, best in wanted.items()},
        "source_of_sample": [source for _, source in picks],
        "pixel_shares": dict(zip(classes, shares, strict=False)),
        "ignored_share": shares[IGNORE],
    }
    buffer.add({"images": images, "labels": labels}, generators, record)


def _generate(replay: Replay, sources: Tensor, seeds: Sequence[int], draws: int) -> ReplaySamples:
    """Call the generator with torch's own generator seeded, and check what it returns."""
    with global_seed(derive_seed(seeds)):
        samples, generators = replay.generate(sources, seeds, draws)
    if samples.shape != (shape := (draws, *sources.shape)) or samples.dtype != torch.uint8:
        raise InputError(
            f"strategy.replay.generator: {type(replay).__name__} must return bytes shaped {shape}, "
            f"not {samples.dtype} shaped {tuple(samples.shape)}"
        )
    return ReplaySamples(samples, generators)


def select_sources(scores: Mapping[str, Scores], count: int) -> dict[str, Sequence[int]]:
    """For each class, the positions of its best images. NaN marks an image without the class."""
    ranked = {
        name: [int(at) for at in np.argsort(-values, kind="stable") if not np.isnan(values[at])]
        for name, values in scores.items()
    }
    return {name: best[:count] for name, best in ranked.items() if best}


def best_sources(replay: Replay, view: View, classes: Sequence[str], segment: Segment) -> Sources:
    """Choose the images in which the model finds each class best, by IoU."""
    scores = _image_scores(view, classes, segment)
    ranked = {name: scores[:, classes.index(name)] for name in view.labelled}
    chosen = select_sources(ranked, min(replay.sources_per_class, replay.per_class))
    return {c: [best[n % len(best)] for n in range(replay.per_class)] for c, best in chosen.items()}


def random_sources(replay: Replay, view: View, rate: float, seed: Callable[..., int]) -> Sources:
    """Choose each image by itself, by chance, as differential privacy needs.

    A ranking would let one image displace another.
    """
    each, wanted = max(1, replay.per_class // replay.sources_per_class), Sources()
    for at, example in enumerate(view.examples):
        luck = np.random.default_rng(seed("source", example.item.id)).random()
        if example.classes and luck < rate:
            wanted.setdefault(example.classes[0], []).extend([at] * each)
    return wanted


def _image_scores(view: View, classes: Sequence[str], segment: Segment) -> Scores:
    """Compute the IoU of each class in each image, shaped (examples, classes)."""
    scores = []
    for chunk in view.chunks(at_once(CHUNK, view.source.image_size)):
        guesses = (one for logits in segment(images_of(chunk)) for one in top_class(logits).cpu())
        for truth, guess in zip(label_maps_of(chunk, classes), guesses, strict=True):
            scores.append(iou(confusion_matrix(truth.numpy(), guess.numpy(), len(classes))))
    return np.array(scores).reshape(len(view), len(classes))
