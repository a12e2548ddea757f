"""The two halves of a statistics method. Its arrays are named `<class key>/<field>`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, Payload
from fedcss.data.view import View
from fedcss.learning.backbones import weights_file
from fedcss.method.classification.base import StatisticsMethod
from fedcss.method.classification.features import features_of
from fedcss.method.protocol import ServerHalf, SiteHalf, Turn
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step


class StatisticsSite(SiteHalf):
    def __init__(self, method: StatisticsMethod, turn: Turn) -> None:
        self.method = method
        self.turn = turn

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        view, settings = self.turn.view, self.turn.settings
        summaries = {}
        for name in view.labelled:
            if members := [at for at, one in enumerate(view.examples) if name in one.classes]:
                features = features_of(view.take(members), settings)
                summaries[class_key(name)] = self.method.summarise(features, settings)
        return Payload(self.method.uploads[0].name, _flatten(summaries))


class StatisticsServer(ServerHalf):
    def __init__(self, method: StatisticsMethod, settings: Settings) -> None:
        self.method = method
        self.settings = settings

    def rounds(self, step: Step) -> int:
        return 1

    def grow(self, model: Arrays, step: Step) -> Arrays:
        weights_file(self.settings.model)  # Downloaded once, before the sites ask for it.
        return model

    def aggregate(self, model: Arrays, uploads: Iterable[Payload]) -> Arrays:
        summaries = defaultdict(list)
        for arrays in (model, *(upload.arrays for upload in uploads)):
            for key, summary in _by_class(arrays).items():
                summaries[key].append(summary)
        return _flatten({key: self.method.join(several) for key, several in summaries.items()})


def classify(
    method: StatisticsMethod,
    settings: Settings,
    model: Arrays,
    classes: tuple[str, ...],
    view: View,
) -> NDArray[np.int64]:
    """A class that no site has released is never predicted."""
    summaries = _by_class(model)
    known = [at for at, name in enumerate(classes) if class_key(name) in summaries]
    if not known:
        return np.full(len(view), -1)
    features = features_of(view, settings)
    scores = torch.stack(
        [method.score(features, summaries[class_key(classes[at])]) for at in known]
    )
    return np.array(known).take(scores.argmax(0).cpu().numpy())


def _flatten(summaries: Mapping[str, Arrays]) -> Arrays:
    return {f"{key}/{field}": a for key, one in summaries.items() for field, a in one.items()}


def _by_class(arrays: Arrays) -> dict[str, Arrays]:
    summaries: dict[str, Arrays] = defaultdict(dict)
    for name, array in arrays.items():
        key, _, field = name.partition("/")
        summaries[key][field] = array
    return summaries
