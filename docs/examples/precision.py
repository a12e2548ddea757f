from fedcss.metrics.base import SegmentationMetric


class Precision(SegmentationMetric):
    """The share of the pixels given to a class that truly belong to it."""

    key = "image_precision"
    title = "Precision per image"

    when_missed: float = 0
    """The score of an image in which the class is not predicted at all."""

    def score(self, masks):
        predicted = masks.predicted.sum()
        return 100 * masks.intersection / predicted if predicted else self.when_missed
