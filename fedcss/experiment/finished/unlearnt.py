"""The classes that a finished model has not learnt, because nothing of them reached it."""

import torch
from torch import Tensor

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND
from fedcss.engine.plan import strategy_of
from fedcss.experiment.finished.stored import StoredRun
from fedcss.method.weights.base import WeightsMethod
from fedcss.report.result import Result
from fedcss.report.traffic import Traffic


def withheld_classes(run: StoredRun, scores: Tensor) -> list[str]:
    """The classes that the model rules out, given any image's scores. Refuses an empty model."""
    classes = run.summary["classes"]
    never = (scores == -torch.inf).reshape(len(classes), -1).all(1).tolist()
    withheld = [name for name, absent in zip(classes, never, strict=True) if absent]
    silent = _shares(run) and not Traffic(Result(run.folder.path)).releases
    if silent or set(classes) <= {BACKGROUND, *withheld}:
        raise InputError(
            f"{run.folder.path}: nothing was released of any class, so the model cannot predict; "
            "its statement.html says why (see privacy.min_count and privacy.dp.budget)"
        )
    return withheld


def remarks_on_unlearnt(run: StoredRun, site: str | None, scores: Tensor) -> list[str]:
    """What a user must know of the classes that the model cannot predict."""
    withheld, traffic = withheld_classes(run, scores), Traffic(Result(run.folder.path))
    if _shares(run) or not site:
        untrained, cause = traffic.classes_never_released(), "nothing was released on their arrival"
    else:
        untrained, cause = traffic.classes_never_at(site), f"{site} has no training image of them"
    if set(run.summary["classes"]) <= {BACKGROUND, *untrained} and not _shares(run):
        raise InputError(f"--site {site}: had no training image, so its model cannot predict")
    remarks = []
    if withheld:
        remarks.append(f"the model cannot predict these withheld classes: {', '.join(withheld)}")
    if untrained := [name for name in untrained if name not in withheld]:
        remarks.append(
            f"the model has not learnt these classes, as {cause}: {', '.join(untrained)}"
        )
    return remarks


def _shares(run: StoredRun) -> bool:
    strategy = strategy_of(run.scenario)
    return strategy.shares if isinstance(strategy, WeightsMethod) else bool(strategy.uploads)
