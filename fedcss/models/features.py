"""The frozen extractor's features: of unit length, and computed once for all runs."""

from functools import lru_cache
from typing import Any, TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.memory import at_once
from fedcss.core.seeds import derive_seed, digest
from fedcss.core.sizes import Size, sides
from fedcss.core.version import code_digest
from fedcss.data.view import View
from fedcss.device import arithmetic, autocast, device, global_seed
from fedcss.models.backbones import weights_digest
from fedcss.models.extractors import Extractor
from fedcss.models.inputs import images_of, rows_of
from fedcss.scenario.settings import Model, Settings

BATCH = 8

E = TypeVar("E", bound=Extractor)


def features_of(view: View, settings: Settings, kind: type[Extractor] = Extractor) -> Tensor:
    """A row for each example, for a view that is not empty."""
    if view.source.embedded:
        vectors = view.source.vectors([example.item for example in view.examples])
        return F.normalize(torch.from_numpy(vectors)).to(device())

    batch = at_once(BATCH, settings.data.image_size)

    @torch.no_grad()
    @autocast()  # Around all the batches, so that the weights are rounded only once.
    def extract(part: View) -> Tensor:
        extractor, features = extractor_of(settings, kind), []
        for chunk in part.chunks(batch):
            images = images_of(chunk) if chunk.corruption else torch.from_numpy(chunk.images())
            # Every batch is full, or an image's rounding would depend on the size of its batch.
            full = F.pad(images, (0,) * 7 + (batch - len(chunk),))
            features.append(extractor(full.to(device()))[: len(chunk)].cpu())
        return torch.cat(features).to(kind.stored_as)

    key = kind.__name__, identity(settings), arithmetic(), code_digest(__name__)
    return rows_of(view, "features", key, extract).to(device())


def width_of(view: View, settings: Settings) -> int:
    """The number of features, which a site without any image needs too."""
    if view.source.embedded:
        return view.source.vectors([]).shape[1]
    size = settings.data.image_size
    with torch.no_grad():
        return extractor_of(settings, Extractor)(
            torch.zeros(1, 3, *sides(size), device=device())
        ).shape[1]


def identity(settings: Settings) -> str:
    """All that decides an image's features, up to rounding."""
    model = settings.model
    return digest(model.timm_name, model.layers, _weights(settings), settings.data.image_size)


def extractor_of(settings: Settings, kind: type[E]) -> E:
    model = settings.model.model_copy(update={"whitening": None})
    extractor = _extractor(
        cast(Any, kind), model, settings.data.image_size, _weights(settings), device()
    )
    assert isinstance(extractor, kind)
    return extractor


def _weights(settings: Settings) -> str | int:
    """The digest of the pretrained weights, or the seed of random ones."""
    return weights_digest(settings.model) or derive_seed(settings.seed, "extractor")


@lru_cache(maxsize=1)
def _extractor(
    kind: type[Extractor], model: Model, size: Size, weights: str | int, on: torch.device
) -> Extractor:
    with global_seed(derive_seed(weights)):
        extractor = kind(model, size).eval()
    extractor.to(on, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return extractor
