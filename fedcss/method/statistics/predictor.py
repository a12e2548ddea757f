"""Classifying images with the statistics that the server has joined."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, by_class, under
from fedcss.core.seeds import digest
from fedcss.data.view import View
from fedcss.device import arithmetic
from fedcss.method.protocol import Predictor
from fedcss.method.statistics.base import WHITENING, Head
from fedcss.models.extractors import Extractor
from fedcss.models.features import extractor_of, features_of
from fedcss.models.network import Applied
from fedcss.scenario.settings import Settings
from fedcss.stats.moments import denoised
from fedcss.stats.whitening import whiten
from fedcss.store.arrays import arrays_digest

CHUNK = 4096


H = TypeVar("H", bound=Head)


def spread_out(scores: Tensor, known: Sequence[int], classes: int) -> Tensor:
    """Scores for all classes, from those of the known ones. The others are never predicted."""
    places = [known.index(at) if at in known else len(known) for at in range(classes)]
    never = scores.new_full((scores.shape[0], 1, *scores.shape[2:]), -torch.inf)
    return torch.cat([scores, never], 1)[:, places]


def solved(settings: Settings, summaries: Sequence[Arrays], solve: Callable[[], H]) -> H:
    """Every site is scored with the same model, which a process need solve only once."""
    key = digest(settings, [arrays_digest(one) for one in summaries], arithmetic())
    if not (slot := _slot(type(settings.strategy), key)):
        slot.append(solve())
    return slot[0]


@lru_cache(maxsize=16)
def _slot(*key: object) -> list[Any]:
    return []


class FeaturePredictor(Predictor):
    """Scores images by their frozen features, with a head solved from the classes' summaries."""

    def __init__(
        self,
        head: Callable[[Sequence[Arrays], Settings], Head],
        settings: Settings,
        model: Arrays,
        classes: Sequence[str],
    ) -> None:
        self.settings, self.classes = settings, classes
        self.whitening, summaries = under(WHITENING, model), by_class(model)
        self.known = [at for at, name in enumerate(classes) if class_key(name) in summaries]
        released = [summaries[class_key(classes[at])] for at in self.known]

        def solve() -> Head:
            return head(denoised(released) if settings.privacy.dp else released, settings)

        self.head = solved(settings, released, solve) if released else lambda rows: rows[:, :0]

    def apply(self, features: Tensor) -> Tensor:
        return spread_out(
            self.head(whiten(features, self.whitening)), self.known, len(self.classes)
        )

    def scores(self, view: View) -> Iterator[Tensor]:
        for chunk in view.chunks(CHUNK):
            yield self.apply(features_of(chunk, self.settings))

    def module(self) -> nn.Module:
        return Applied(extractor_of(self.settings, Extractor), lambda rows, _: self.apply(rows))
