"""The scores of single images that every segmentation run reports."""

from pydantic import NonNegativeFloat

from fedcss.metrics.base import Masks, Metric, SegmentationMetric
from fedcss.scenario.settings import Settings

TOLERANCE = 0.01
"""NSD's tolerance by default, as a share of the image's diagonal."""


class ImageDice(SegmentationMetric):
    """The Dice coefficient of each image, as papers on polyps report it."""

    key = "image_dice"
    title = "Dice per image"

    def score(self, masks: Masks) -> float:
        return 200 * masks.intersection / (masks.union + masks.intersection)


class ImageIoU(SegmentationMetric):
    """The intersection over union of each image."""

    key = "image_iou"
    title = "IoU per image"

    def score(self, masks: Masks) -> float:
        return 100 * masks.intersection / masks.union


class HD95(SegmentationMetric):
    """The 95th percentile of the distance between the outlines, in pixels.

    It is the larger of the two directions. If nothing is predicted, it is the image's diagonal.
    """

    key = "hd95"
    title = "HD95"
    higher_is_better = False
    unit = "px"

    def score(self, masks: Masks) -> float:
        return max((one.quantile(0.95) for one in masks.distances), default=masks.diagonal)


class NSD(SegmentationMetric):
    """The normalised surface distance: the share of both outlines that lies near the other.

    If nothing is predicted, it is 0.
    """

    key = "nsd"
    title = "NSD"

    tolerance: NonNegativeFloat | None = None
    """The distance in pixels that counts as near. By default it is 1% of each image's diagonal."""

    def score(self, masks: Masks) -> float:
        if not masks.distances:
            return 0
        limit = TOLERANCE * masks.diagonal if self.tolerance is None else self.tolerance
        near = sum(one.lengths[one.pixels <= limit].sum() for one in masks.distances)
        return 100 * float(near / sum(one.lengths.sum() for one in masks.distances))


class MissRate(SegmentationMetric):
    """The share of the images in which no pixel of the class is found where it is."""

    key = "miss_rate"
    title = "Images missed"
    higher_is_better = False

    def score(self, masks: Masks) -> float:
        return 0 if masks.intersection else 100


SHIPPED_METRICS: dict[str, type[Metric]] = {
    one.key: one for one in (ImageDice, ImageIoU, HD95, NSD, MissRate)
}


def metrics_of(settings: Settings) -> list[Metric]:
    """List the shipped metrics of a run's task, and then those that its scenario adds.

    A shipped metric that the scenario names takes its options from there.
    """
    usual = [one(name=key) for key, one in SHIPPED_METRICS.items() if settings.task in one.tasks]
    listed = [one for one in settings.evaluation.metrics if isinstance(one, Metric)]
    return list({metric.key: metric for metric in usual + listed}.values())
