"""The client of a classifier on frozen features: it summarises each class that arrives."""

from collections.abc import Callable, Iterator
from functools import cached_property

import torch
from torch import Tensor

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, Kind, Payload, flatten, under
from fedcss.data.view import View
from fedcss.device import device
from fedcss.method.protocol import Client, ClientContext
from fedcss.method.statistics import units
from fedcss.method.statistics.base import WHITENING
from fedcss.models.features import features_of, width_of
from fedcss.privacy.min_count import least_support, without_rare_features
from fedcss.scenario.settings import Settings
from fedcss.stats.moments import moments, triangle
from fedcss.stats.whitening import whiten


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


Summarise = Callable[[Tensor, Tensor, Settings], Arrays]
"""From one class's (images, features) and the images' weights, to what is sent of the class."""


class StatisticsClient(Client):
    """Extracts the features of a site's new images, and sends a summary of each class."""

    def __init__(self, context: ClientContext, kind: Kind, summarise: Summarise) -> None:
        self.context, self.kind, self.summarise = context, kind, summarise

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        settings, kind = self.context.settings, self.kind
        summaries = {
            class_key(name): self.summarise(features, weights, settings)
            for name, features, weights in self.classes(model)
            if len(features) or kind.additive
        }
        return Payload(kind.name, flatten(summaries), self._unused_view.group_counts())

    def classes(self, model: Arrays) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each class that arrives, with its images' features and weights. It may have none."""
        context, view = self.context, self._unused_view
        whitening, weights = under(WHITENING, model), units.unit_weights(context, view)
        for name in context.view.labelled:
            members = [at for at, one in enumerate(view.examples) if name in one.classes]
            if members:
                features = features_of(view.take(members), context.settings)
            else:
                features = torch.empty(0, width_of(view, context.settings), device=device())
            yield name, whiten(features, whitening), weights[members]

    @cached_property
    def _unused_view(self) -> View:
        """Under differential privacy a unit counts only at its first step, and so costs once."""
        context, view = self.context, self.context.view
        if not context.mechanism:
            return view
        names, used = units.unit_names(context, view), units.counted(context)
        units.note_counted(context, names)
        return view.take([at for at, name in enumerate(names) if name not in used])
