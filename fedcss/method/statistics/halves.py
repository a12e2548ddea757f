"""The halves of a classifier on frozen features, and its predictor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, Kind, Payload, by_class, flatten, under
from fedcss.core.seeds import digest
from fedcss.data.source import source_of
from fedcss.data.view import View
from fedcss.learning.backbones import weights_file
from fedcss.learning.device import arithmetic, device
from fedcss.learning.extractors import Extractor
from fedcss.learning.moments import moments, steadied, triangle
from fedcss.learning.network import Applied
from fedcss.learning.whitening import whiten
from fedcss.method.classification.base import FeatureClassifier, Head
from fedcss.method.protocol import Predictor, ServerHalf, SiteHalf, Turn
from fedcss.method.statistics import units
from fedcss.method.statistics.base import WHITENING, FrozenMethod
from fedcss.method.statistics.features import extractor_of, features_of, width_of
from fedcss.privacy.min_count import least_support, without_rare_features
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import arrays_digest

CHUNK = 4096

H = TypeVar("H", bound=Head)


def releasable_moments(features: Tensor, weights: Tensor, kind: Kind, settings: Settings) -> Arrays:
    """Under differential privacy noise hides rare features, and blanking them would void it."""
    if settings.privacy.dp:
        return moments(features, weights, kind.fields)
    sums = moments(
        without_rare_features(features, settings.privacy.min_count), weights, kind.fields
    )
    if "products" in sums and not features.all():
        present = features.ne(0).float()
        enough = present.T @ present >= least_support(settings.privacy.min_count)
        sums["products"] *= triangle(enough).cpu()
    return sums


class StatisticsSite(SiteHalf):
    def __init__(self, method: FeatureClassifier, turn: Turn) -> None:
        self.method = method
        self.turn = turn

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        settings = self.turn.settings
        kind = self.method.sends(settings)[0]
        summaries = {
            class_key(name): self.method.summary(features, weights, settings)
            for name, features, weights in self.classes(model)
            if len(features) or kind.additive
        }
        return Payload(kind.name, flatten(summaries), self._unused_view.group_counts())

    def classes(self, model: Arrays) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each class that arrives, with its images' features and weights. It may have none."""
        turn, view = self.turn, self._unused_view
        whitening, weights = under(WHITENING, model), units.unit_weights(turn, view)
        for name in turn.view.labelled:
            members = [at for at, one in enumerate(view.examples) if name in one.classes]
            if members:
                features = features_of(view.take(members), turn.settings)
            else:
                features = torch.empty(0, width_of(view, turn.settings), device=device())
            yield name, whiten(features, whitening), weights[members]

    @cached_property
    def _unused_view(self) -> View:
        """Under differential privacy a unit counts only at its first step, and so costs once."""
        turn, view = self.turn, self.turn.view
        if not turn.mechanism:
            return view
        names, used = units.unit_names(turn, view), units.counted(turn)
        units.note_counted(turn, names)
        return view.take([at for at, name in enumerate(names) if name not in used])


class StatisticsServer(ServerHalf):
    def __init__(self, method: FrozenMethod, settings: Settings) -> None:
        self.method = method
        self.settings = settings

    def grow(self, model: Arrays, step: Step) -> Arrays:
        if not source_of(self.settings).embedded:
            weights_file(self.settings.model)  # Downloaded once, before the sites ask for it.
        return model

    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        summaries: dict[str, Arrays] = by_class(model)
        for upload in uploads:
            for key, summary in by_class(upload.arrays).items():
                summaries[key] = self.method.join([*filter(None, [summaries.get(key)]), summary])
        return model | flatten(summaries)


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
    def __init__(
        self, method: FeatureClassifier, settings: Settings, model: Arrays, classes: Sequence[str]
    ) -> None:
        self.settings, self.classes = settings, classes
        self.whitening, summaries = under(WHITENING, model), by_class(model)
        self.known = [at for at, name in enumerate(classes) if class_key(name) in summaries]
        released = [summaries[class_key(classes[at])] for at in self.known]

        def solve() -> Head:
            return method.head(steadied(released) if settings.privacy.dp else released, settings)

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
