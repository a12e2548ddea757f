"""The server of a method that shares statistics."""

from collections.abc import Callable, Iterable

from fedcss.core.payloads import Arrays, Kind, Payload, by_class, flatten
from fedcss.data.source import source_of
from fedcss.method.protocol import Server
from fedcss.models.backbones import weights_file
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step


class StatisticsServer(Server):
    """It joins each class's new statistics with those that it has."""

    def __init__(
        self, settings: Settings, kind: Kind, join: Callable[[Iterable[Arrays]], Arrays]
    ) -> None:
        self.settings, self.kind, self.join = settings, kind, join

    def grow(self, model: Arrays, step: Step) -> Arrays:
        if not source_of(self.settings).embedded:
            weights_file(self.settings.model)  # Downloaded once, before the sites ask for it.
        return model

    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        return self.joined(model, self.statistics(uploads))

    def statistics(self, uploads: Iterable[Payload]) -> Iterable[Arrays]:
        """Pick the sites' statistics from among a round's payloads."""
        return (upload.arrays for upload in uploads if upload.kind == self.kind.name)

    def joined(self, model: Arrays, statistics: Iterable[Arrays]) -> Arrays:
        """Return the model with these statistics joined to those that it has of each class."""
        summaries: dict[str, Arrays] = by_class(model)
        for arrays in statistics:
            for key, summary in by_class(arrays).items():
                summaries[key] = self.join([*filter(None, [summaries.get(key)]), summary])
        return model | flatten(summaries)
