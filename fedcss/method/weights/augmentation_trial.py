"""Trying a user's augmentation on two random images, before anything is trained."""

from typing import Any

import torch

from fedcss.augmentations.base import Augmentation
from fedcss.core.sizes import sides
from fedcss.device import global_seed, seeded
from fedcss.scenario.settings import Settings

COUNT = 2
HOOKS = ("apply", "move")


def augmentation_fault(augmentation: Augmentation, settings: Settings) -> str | None:
    """Say what is wrong with the results of an augmentation's hooks, if anything is."""
    if all(getattr(type(augmentation), hook) is getattr(Augmentation, hook) for hook in HOOKS):
        return "changes nothing, as it defines neither apply nor move"
    size = sides(settings.data.image_size)
    images = 255 * torch.rand(COUNT, 3, *size, generator=seeded(0))
    masks = (images[:, 0] > 127).byte() if settings.task == "segmentation" else None

    def results() -> tuple[Any, Any]:
        given = images.clone(), None if masks is None else masks.clone()
        with global_seed(0):
            return augmentation.apply(*given, seeded(0)), augmentation.move(COUNT, size, seeded(0))

    try:
        (applied, moves), again = results(), results()
    except Exception as error:  # It is the user's code, which may raise anything.
        return f"fails with {type(error).__name__}: {error}"
    if (found := _layout(applied)) != (given := _layout((images, masks))):
        return f"must return images and masks as apply gets them, {given}, and not {found}"
    if moves is not None and (found := _layout(moves)) != _layout(torch.ones(COUNT, 2, 3)):
        return f"must return float32 [{COUNT}, 2, 3] from move for {COUNT} images, and not {found}"
    try:
        torch.testing.assert_close((applied, moves), again, rtol=0, atol=0)
    except AssertionError:
        return "gives NaN, or other results for the same seed; draw from the generator `random`"
    return None


def _layout(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_layout, value))})"
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    return "None" if value is None else type(value).__name__
