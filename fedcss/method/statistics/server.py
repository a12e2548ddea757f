"""The server of a method that shares statistics."""

from collections.abc import Callable, Iterable

from fedcss.core.payloads import Arrays, Payload, by_class, flatten
from fedcss.data.source import source_of
from fedcss.method.protocol import Server
from fedcss.models.backbones import weights_file
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step


class StatisticsServer(Server):
    """It joins each class's new statistics with those that it has."""

    def __init__(self, settings: Settings, join: Callable[[Iterable[Arrays]], Arrays]) -> None:
        self.settings = settings
        self.join = join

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
                summaries[key] = self.join([*filter(None, [summaries.get(key)]), summary])
        return model | flatten(summaries)
