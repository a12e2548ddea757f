"""The frozen extractor's features: of unit length, and computed once for all runs."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedcss.core.seeds import derive_seed, digest
from fedcss.data.view import View
from fedcss.learning.backbones import Normalise, create_backbone, weights_digest
from fedcss.learning.device import arithmetic, autocast, device, global_seed
from fedcss.scenario.settings import Model, Settings
from fedcss.store.cache import cached_rows

BATCH = 8


def features_of(view: View, settings: Settings) -> Tensor:
    """(examples, features), for a view that is not empty."""
    model, size = settings.model, settings.data.image_size
    weights = weights_digest(model) or derive_seed(settings.seed, "extractor")

    @torch.no_grad()
    def extract(positions: list[int]) -> Tensor:
        extractor = _extractor(model, size, weights, device())
        features = []
        for chunk in view.take(positions).chunks(BATCH):
            # Every batch is full, or an image's rounding would depend on the size of its batch.
            images = F.pad(torch.from_numpy(chunk.images()), (0,) * 7 + (BATCH - len(chunk),))
            with autocast():
                features.append(extractor(images.to(device()))[: len(chunk)].float())
        return F.normalize(torch.cat(features)).cpu()

    key = digest(model.timm_name, weights, size, arithmetic())
    return cached_rows("features", key, view.site, view.digests(), extract).to(device())


@lru_cache(maxsize=1)
def _extractor(model: Model, size: int, weights: str | int, on: torch.device) -> nn.Module:
    """`weights` is the digest of the pretrained weights, or the seed of random ones."""
    with global_seed(derive_seed(weights)):
        backbone = create_backbone(model, size, load=True)
    extractor = nn.Sequential(Normalise(backbone), backbone).eval()
    extractor.to(on, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return extractor
