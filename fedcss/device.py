"""The device is found, not configured: CUDA where present, and bf16 where the hardware has it."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from importlib.metadata import version

import numpy as np
import torch

from fedcss.core.machine import gpu_count
from fedcss.scenario.settings import SITES_PER_GPU, Resources

_GLOBAL_GENERATOR = threading.RLock()
_GPU_SHARE = ContextVar[float | None]("gpu_share", default=None)
_HALF_ALLOWED = ContextVar("half_allowed", default=True)


@contextmanager
def within(resources: Resources) -> Iterator[None]:
    """Keep to a site's resources. The number of threads decides how sums are rounded."""
    threads, token = torch.get_num_threads(), _GPU_SHARE.set(resources.gpus_per_site)
    torch.set_num_threads(resources.cpus_per_site or threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        _GPU_SHARE.reset(token)


@contextmanager
def single_precision() -> Iterator[None]:
    """Compute in float32, for results that must agree on any machine and with an exported model."""
    token = _HALF_ALLOWED.set(False)
    try:
        yield
    finally:
        _HALF_ALLOWED.reset(token)


def device() -> torch.device:
    """Return the device that a site works on: a GPU if it has one and may use it, else the CPU."""
    return torch.device("cuda" if _GPU_SHARE.get() != 0 and torch.cuda.is_available() else "cpu")


def unused_gpu(resources: Resources) -> str | None:
    """What to tell a user whose machine has a GPU that torch cannot use."""
    if resources.gpus_per_site == 0 or not gpu_count() or torch.cuda.is_available():
        return None
    return (
        f"nvidia-smi lists a GPU, but torch {torch.__version__} cannot use it and has only the "
        "CPU; install a torch that suits the driver, or set resources.gpus_per_site to 0"
    )


def gpu_bytes() -> int:
    """A site's share of its GPU's memory."""
    share = _GPU_SHARE.get() or 1 / SITES_PER_GPU
    return int(share * whole_gpu_bytes())


def whole_gpu_bytes() -> int:
    return torch.cuda.get_device_properties(device()).total_memory


def on_device(array: torch.Tensor) -> torch.Tensor:
    """Copy an array to the device, without waiting for the work that a GPU still has queued."""
    return array.to(device(), non_blocking=True)


def precision() -> torch.dtype:
    """The type that convolutions and matrix products run in."""
    return _precision(device().type) if _HALF_ALLOWED.get() else torch.float32


@cache
def _precision(device_type: str) -> torch.dtype:
    if device_type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def autocast() -> Iterator[None]:
    """Run convolutions and matrix products in bf16, where the hardware has it."""
    half = precision() == torch.bfloat16
    with torch.autocast(device().type, torch.bfloat16) if half else nullcontext():
        yield


def arithmetic() -> dict[str, str | int]:
    """All that decides a result, to the last bit, apart from its inputs and fedcss's own code."""
    cuda = device().type == "cuda"
    return {
        "device": torch.cuda.get_device_name() if cuda else torch.backends.cpu.get_cpu_capability(),
        "precision": str(precision()).removeprefix("torch."),
        "threads": torch.get_num_threads(),
        **versions(),
    }


@cache
def versions() -> dict[str, str]:
    return {package: version(package) for package in ("torch", "timm", "pillow")}


def seeded(seed: int, on: torch.device | str = "cpu") -> torch.Generator:
    """Make a random generator from a seed, such as one from `ClientContext.seed`."""
    return torch.Generator(on).manual_seed(seed)


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Seed the generators of torch, NumPy and Python for code that takes none, such as dropout."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        before = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])
