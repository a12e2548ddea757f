"""What this machine offers, found without importing torch."""

import os
import shutil
import subprocess
from functools import cache


@cache
def cpu_count() -> int:
    """The cores that this process may use, affinity and container quotas counted in."""
    import joblib

    return int(joblib.cpu_count())


@cache
def gpu_count() -> int:
    """The NVIDIA GPUs that this process may use."""
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    present = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    return min(present, sum(name not in ("", "-1") for name in visible.split(",")))
