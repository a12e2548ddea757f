"""Replay from generators that take one source at a time. Each is cached when it is done."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fedcss.core.payloads import Arrays, prefixed
from fedcss.core.seeds import derive_seed, digest
from fedcss.core.version import code_digest
from fedcss.learning import gpnn, sindiffusion
from fedcss.learning.device import arithmetic, device, global_seed, seeded
from fedcss.learning.singan.bank import resize
from fedcss.method.replay.options import GPNN, Imitation, Replay, SinDiffusion
from fedcss.store.arrays import arrays_digest
from fedcss.store.cache import cached

Generate = Callable[[Tensor, int, int], Arrays]
"""From a picture (values from -1 to 1), a seed and a number of draws to `samples` and weights."""


def imitate(
    options: GPNN | SinDiffusion, sources: Tensor, seeds: Sequence[int], draws: int
) -> Imitation:
    generate: Generate = (
        partial(_from_patches, options)
        if isinstance(options, GPNN)
        else partial(_by_diffusion, options)
    )
    recipe = options.model_dump(exclude=set(Replay.model_fields) - {"generator"})
    samples = []
    generators: Arrays = {}
    for number, (source, seed) in enumerate(zip(sources, seeds, strict=True)):
        side = min(options.size, source.shape[-1])
        picture = resize(source[None].to(device()) / 127.5 - 1, (side, side))[0]
        inputs = arrays_digest({"source": source}), seed, draws, recipe
        key = digest(inputs, arithmetic(), code_digest(__name__))
        made = cached("generators", key, partial(generate, picture, seed, draws))
        samples.append(resize(made.pop("samples"), source.shape[1:]))
        generators |= prefixed(f"{number}.", made)
    return Imitation(((torch.stack(samples, 1) + 1) * 127.5).round().byte(), generators)


def _from_patches(options: GPNN, picture: Tensor, seed: int, draws: int) -> Arrays:
    alpha, random = options.alpha or torch.inf, seeded(seed)
    make = partial(gpnn.generate, (picture + 1) / 2, options.coarsest, options.noise, alpha, random)
    return {"samples": 2 * torch.stack([make() for _ in range(draws)]) - 1}


def _by_diffusion(options: SinDiffusion, picture: Tensor, seed: int, draws: int) -> Arrays:
    with global_seed(derive_seed(seed, "weights")):
        network = sindiffusion.Denoiser(options.width).to(device())
    random = seeded(seed)
    schedule = options.iterations, options.batch_size, options.learning_rate
    fitted = sindiffusion.fit(network, picture, *schedule, random)
    pictures = picture.expand(draws, *picture.shape)
    samples = sindiffusion.sample(fitted, pictures, options.start, options.sampling_steps, random)
    return dict(fitted.state_dict()) | {"samples": samples}
