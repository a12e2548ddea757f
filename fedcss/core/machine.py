"""What this machine offers, found without importing torch."""

import os
import resource
import shutil
import subprocess
from functools import cache
from pathlib import Path

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def cpu_count() -> int:
    """The cores that this process may use, affinity and container quotas counted in."""
    import joblib

    return int(joblib.cpu_count())


def memory_bytes() -> int:
    """The memory that this process may use, container and process limits counted in."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    quotas = (Path(path).read_text().strip() for path in CONTAINER_LIMITS if Path(path).is_file())
    limits += [int(quota) for quota in quotas if quota.isdigit()]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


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
