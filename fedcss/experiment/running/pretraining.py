"""`fedcss pretrain`: an extractor or a whitening, from public images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from fedcss.core.errors import InputError, RunError
from fedcss.core.payloads import under
from fedcss.core.seeds import digest
from fedcss.data.images import images_below
from fedcss.data.unlabelled import view_of_images
from fedcss.data.view import View
from fedcss.engine.events import Notify
from fedcss.engine.plan import Plan
from fedcss.experiment.planning.drafts import drafts
from fedcss.experiment.planning.plans import Reference, plan_one
from fedcss.experiment.planning.plugins import code_digest_of
from fedcss.experiment.planning.validation import validate
from fedcss.experiment.running.batch import run_batch
from fedcss.method.statistics.base import WHITENING
from fedcss.method.statistics.whitening import public_whitening, stamp
from fedcss.scenario.settings import Settings
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.files import cache_folder

RECIPE = "skin-extractor"


def pretrain(
    source: Reference,
    out: Path,
    whitening: int | None,
    overrides: Mapping[str, Any],
    notify: Notify,
) -> Path:
    """`source` is a folder of public images, or a scenario."""
    if out.suffix != ".safetensors" or out.exists():
        raise InputError(f"--out {out}: name a .safetensors file that does not exist yet")
    folder = (
        Path(source).absolute()
        if isinstance(source, str | Path) and Path(source).is_dir()
        else None
    )
    if whitening:
        keys = {"model.whitening": {"components": whitening}, **overrides}
        view, settings = _unlabelled(folder, keys) if folder else _public_part(source, keys)
        arrays = under(WHITENING, public_whitening(view, settings)) | {
            stamp(view, settings): torch.empty(0)
        }
    else:
        data = {"data": {"format": "folders", "root": folder}} if folder else {}
        plan = _one_plan(
            RECIPE if folder else source, data | {"strategy.name": "joint"} | dict(overrides)
        )
        arrays = _train(plan, notify)
    save_arrays(out, arrays, private=False)
    return out


def _train(plan: Plan, notify: Notify) -> dict[str, torch.Tensor]:
    """The run is kept in the cache, so that the same command resumes it."""
    if plan.scenario.task != "classification":
        raise InputError("an extractor is trained on a scenario of classification")
    if plan.scenario.model.group_norm == "all":
        raise InputError("model.group_norm: timm's own network could not load such an extractor")
    for key in ("adapter", "network"):
        if getattr(plan.scenario.model, key):
            raise InputError(f"model.{key}: timm's own network could not load such an extractor")
    runs = cache_folder(
        f"pretraining/{digest(plan.scenario, plan.data_digest, code_digest_of(plan.scenario))}"
    )
    ((job, outcome),) = run_batch([plan], runs, "serial", None, notify)
    if outcome.problems:
        raise (
            InputError(*outcome.problems)
            if outcome.bad_input
            else RunError("; ".join(outcome.problems))
        )
    return under("encoder.backbone.", load_arrays(job.folder.model))


def _public_part(source: Reference, overrides: Mapping[str, Any]) -> tuple[View, Settings]:
    plan = _one_plan(source, overrides)
    return plan.public_view, plan.scenario


def _unlabelled(folder: Path, overrides: Mapping[str, Any]) -> tuple[View, Settings]:
    document = {
        "name": "whitening",
        "task": "classification",
        "data": {"format": "folders"},
        "strategy": {"name": "gmm"},
        "sites": {"count": 1},
    }
    settings, problems = validate(next(drafts("--set", document, Path(), overrides)))
    if problems or not settings:
        raise InputError(
            *(f"--set {'.'.join(map(str, where))}: {cause}" for where, cause in problems)
        )
    return view_of_images(images_below(folder), settings.data, site="public"), settings


def _one_plan(source: Reference, overrides: Mapping[str, Any]) -> Plan:
    return plan_one(source, {"name": "pretraining", **overrides})
