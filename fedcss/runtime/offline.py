"""The settings that keep Flower and Ray from calling out. Both read some of them at import."""

import secrets
import site
from pathlib import Path

FLOWER_OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
RAY_OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def offline_environment(scratch: Path, address: str | None = None) -> dict[str, str]:
    """For a process that will start Ray, or attach to the cluster at `address`."""
    environment = FLOWER_OFFLINE | RAY_OFFLINE | {"FLWR_HOME": str(scratch / "flower")}
    if address is None or address.startswith(("127.", "localhost:")):
        # Without this, Ray finds its address by a socket aimed outside, and listens there.
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if address is None:
        # Loopback is open to every user of the machine.
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return environment | {"PYTHONUSERBASE": site.getuserbase()}


def quiet_home(scratch: Path) -> Path:
    """A home folder for Ray to start in. This file is all that stops its cloud metadata queries."""
    home = scratch / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home
