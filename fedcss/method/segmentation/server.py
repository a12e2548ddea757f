"""The server half of a segmentation method: grow the classifier, aggregate the weights."""

from collections.abc import Iterable

from fedcss.core.labels import BACKGROUND
from fedcss.core.payloads import Arrays, Payload
from fedcss.core.seeds import derive_seed
from fedcss.learning.distillation import balanced_start
from fedcss.learning.segmenter import Segmenter, random_row, row_name
from fedcss.method.aggregation import Aggregator
from fedcss.method.protocol import ServerHalf
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step


class SegmentationServer(ServerHalf):
    def __init__(self, settings: Settings, balanced: bool) -> None:
        self.settings = settings
        self.balanced = balanced

    def rounds(self, step: Step) -> int:
        return self.settings.training.at(step.index).rounds

    def grow(self, model: Arrays, step: Step) -> Arrays:
        settings = self.settings
        if not step.old:
            seed = derive_seed(settings.seed, "network")
            model = Segmenter.first_weights(settings.model, settings.data.image_size, seed)
        elif self.balanced:
            row = balanced_start(model[row_name(BACKGROUND)], len(step.new))
            return model | {row_name(name): row.clone() for name in (BACKGROUND, *step.new)}
        width = settings.model.head_width
        seeds = {name: derive_seed(settings.seed, "row", name) for name in step.new}
        return model | {row_name(name): random_row(width, seed) for name, seed in seeds.items()}

    def aggregate(self, model: Arrays, uploads: Iterable[Payload]) -> Arrays:
        assert isinstance(self.settings.aggregation, Aggregator)
        return self.settings.aggregation.combine(model, (upload.arrays for upload in uploads))
