"""What each metric is called in words, its unit, and which way is better."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fedcss.metrics.base import PER_CENT, Metric
from fedcss.metrics.per_image import SHIPPED_METRICS
from fedcss.metrics.sums import PREFIXES
from fedcss.metrics.table import SITE_SPREAD, WORST_SITE
from fedcss.metrics.tallies import COUNTS, FALSE_ALARM_RATE, NAMES


class Description(NamedTuple):
    """How to show a metric."""

    title: str
    higher_is_better: bool = True
    unit: str = PER_CENT

    @staticmethod
    def of(metric: Metric | type[Metric]) -> "Description":
        """Read it from the attributes of a metric of single images."""
        return Description(metric.title or metric.key, metric.higher_is_better, metric.unit)


DESCRIPTIONS = {
    "iou": Description("IoU"),
    "miou": Description("mIoU"),
    "miou_foreground": Description("mIoU without background"),
    "dice": Description("Dice"),
    **{key: Description.of(metric) for key, metric in SHIPPED_METRICS.items()},
    FALSE_ALARM_RATE: Description("False alarms", higher_is_better=False),
    "recall": Description("Sensitivity (recall)"),
    "mean_class_recall": Description("Mean class recall"),
    "accuracy": Description("Accuracy"),
    "specificity": Description("Specificity"),
    "f1": Description("F1"),
    "auroc": Description("AUROC"),
    "average_precision": Description("Average precision"),
    "calibration_error": Description("Calibration error", higher_is_better=False),
    "raw_calibration_error": Description("Raw calibration error", higher_is_better=False),
    "forgetting": Description("Forgetting", higher_is_better=False),
    "backward_transfer": Description("Backward transfer"),
    "average_incremental": Description("Average incremental score"),
}
QUALIFIERS = {
    PREFIXES["validation"]: "on validation",
    WORST_SITE: "at the worst site",
    SITE_SPREAD: "(SD over sites)",
}


def describe(metric: str, plug_ins: Mapping[str, Mapping[str, Any]] | None = None) -> Description:
    """Describe any name in `metrics.csv`. `plug_ins` is the key `metrics` of `summary.json`."""
    for prefix, words in QUALIFIERS.items():
        if metric.startswith(prefix):
            title, higher_is_better, unit = describe(metric.removeprefix(prefix), plug_ins)
            return Description(f"{title} {words}", higher_is_better and prefix != SITE_SPREAD, unit)
    if plug_ins and metric in plug_ins:
        return Description(**plug_ins[metric])
    return DESCRIPTIONS.get(metric, Description(metric))


def is_reserved(key: str) -> bool:
    """Say whether the tables already use a name, so that a user's metric cannot have it."""
    return key in (*DESCRIPTIONS, *NAMES, *COUNTS) or key.startswith(tuple(QUALIFIERS))
