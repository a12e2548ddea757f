"""Replay from generators that take one source at a time. Each is cached when it is done."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fedcss.core.payloads import Arrays, prefixed
from fedcss.core.seeds import digest
from fedcss.core.version import class_digest
from fedcss.data.named_files import named_files_digest
from fedcss.device import arithmetic, device
from fedcss.replay.generator import Replay, ReplaySamples
from fedcss.replay.singan.bank import resize
from fedcss.store.arrays import arrays_digest
from fedcss.store.cache import cached

SHORTEST_SIDE = 32

Generate = Callable[[Tensor, int, int], Arrays]
"""From a picture (values from -1 to 1), a seed and a number of draws to `samples` and weights."""


def generate_each(
    options: Replay, size: int, make: Generate, sources: Tensor, seeds: Sequence[int], draws: int
) -> ReplaySamples:
    """Reduce each source's longer side to `size`, call `make`, and enlarge the samples again."""
    recipe = options.model_dump(exclude=set(Replay.model_fields) - {"generator"})
    files = named_files_digest(options)
    code, samples = class_digest(type(options)), []
    generators: Arrays = {}
    scale = min(1, size / max(sources.shape[2:]))
    reduced = [max(round(scale * side), SHORTEST_SIDE) for side in sources.shape[2:]]
    for number, (source, seed) in enumerate(zip(sources, seeds, strict=True)):
        picture = resize(source[None].to(device()) / 127.5 - 1, reduced)[0]
        key = digest(
            arrays_digest({"source": source}), seed, draws, recipe, files, arithmetic(), code
        )
        made = cached("generators", key, partial(make, picture, seed, draws))
        samples.append(resize(made.pop("samples"), source.shape[1:]))
        generators |= prefixed(f"{number}.", made)
    return ReplaySamples(((torch.stack(samples, 1) + 1) * 127.5).round().byte(), generators)
