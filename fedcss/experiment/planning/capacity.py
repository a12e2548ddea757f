"""What a run asks of this machine and cannot have: cores, GPUs and memory."""

import math
from collections.abc import Iterator

from fedcss.core.machine import cpu_count, gpu_count, memory_bytes
from fedcss.core.sizes import in_words, sides
from fedcss.engine.plan import Plan, strategy_of
from fedcss.method.weights.base import WeightsMethod
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Resources

FLOAT_BYTES = 4
TRAINING_COPIES, SCORING_COPIES = 4, 1
"""Of the logits, at the least. Training also holds their softmax, and a gradient for each."""
FITS_ANY_GPU = 2**30


def resource_problems(resources: Resources) -> Iterator[Problem]:
    asked = {"cpus_per_site": cpu_count, "gpus_per_site": gpu_count}
    for key, count in asked.items():
        if (wanted := getattr(resources, key)) and wanted > count():
            yield ("resources", key), f"asks for {wanted:g}, but this machine has {count()}"
    if resources.gpus_per_site:
        from fedcss.device import unused_gpu

        if cause := unused_gpu(resources):
            yield ("resources", "gpus_per_site"), cause


def memory_problems(plan: Plan, kept_values: int) -> Iterator[Problem]:
    """Only what cannot fit by a low estimate. Training keeps `kept_values` for each image."""
    scenario, training = plan.scenario, plan.scenario.training
    size, resources = scenario.data.image_size, scenario.resources
    classes = len(plan.steps[-1].classes)
    pixels = math.prod(sides(size))
    logits = classes * pixels if scenario.task == "segmentation" else classes
    if shortage := _shortage(resources, SCORING_COPIES * logits, 0):
        yield ("data", "image_size"), f"scoring one image for {classes} classes {shortage}"
    elif isinstance(strategy_of(scenario), WeightsMethod):
        images = 1 if scenario.privacy.record_dp else training.batch_size
        floats = images * TRAINING_COPIES * logits // training.loss_stride**2
        if not training.frozen_throughout():
            floats += images * 3 * pixels
        if shortage := _shortage(resources, floats, images * kept_values):
            batch = f"training on {images} images of {in_words(size)} with {classes} classes"
            advice = "lower it or data.image_size"
            if scenario.task == "segmentation":
                advice += ", or raise training.loss_stride"
            yield ("training", "batch_size"), f"{batch} {shortage}; {advice}"


def _shortage(resources: Resources, floats: int, activations: int) -> str | None:
    """Activations take half the room where the hardware computes in half precision."""
    needed, room, place = FLOAT_BYTES * (floats + activations), memory_bytes(), "this machine"
    if needed > min(room, FITS_ANY_GPU):  # Otherwise `check` has no need to import torch.
        from fedcss import device

        with device.within(resources):
            needed = FLOAT_BYTES * floats + device.precision().itemsize * activations
            if device.device().type == "cuda":
                room, place = device.whole_gpu_bytes(), "the GPU"
    if needed <= room:
        return None
    return f"needs at least {needed / 2**30:,.1f} GiB, and {place} has {room / 2**30:,.1f} GiB"
