"""The layout of `audit.json`: reading it back, and what of it may be public under DP."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from fedcss.core.errors import InputError

FORMAT = 2
"""The tests of format 1 did not compare like with like, so its results are never carried over."""
FALSE_POSITIVE_RATES = (0.1, 0.01, 0.001)

Finding = Mapping[str, Any]


class _Layout(BaseModel):
    """The keys that the reports rely on. There may be others."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Estimate(_Layout):
    value: float
    low: float
    high: float


class _Rates(_Layout):
    members: int | None
    non_members: int | None
    auc: _Estimate | None
    tpr: dict[str, _Estimate | None]


class _Test(_Rates):
    unmatched: int | None = None
    auc_among_tests: _Estimate | None = None
    shuffled_auc: _Estimate | None
    roc: list[tuple[float, float]]
    by_site: dict[str, _Rates]
    by_class: dict[str, _Rates]


class _Audit(_Layout):
    observer: Literal["server", "site", "holder"]
    unit: Literal["image", "group"]
    tests: dict[str, _Test]
    ceiling: dict[str, float] | None
    exposures: dict[str, int | None] = {}


class _File(_Layout):
    format: int
    remarks: list[str]
    audits: list[_Audit]
    copying: list[dict[str, str | float | None]]


def read_audit(path: Path) -> dict[str, Any] | None:
    """Read a run's `audit.json`, or return None if the run has not been audited."""
    if not path.exists():
        return None
    try:
        content = path.read_bytes()
        _File.model_validate_json(content)
    except (OSError, ValueError):
        raise InputError(f"{path}: damaged; run `fedcss audit` again, or delete it") from None
    return dict(json.loads(content))


def without_counts(audit: Finding) -> dict[str, Any]:
    """An audit without the exact numbers of patients or images, which DP keeps noisy.

    A rate is a fraction that would give its denominator away, so rates are rounded. The parts by
    site and class are left out, because the mere presence of one shows that it has members.
    """
    audits = [
        {key: value for key, value in one.items() if key != "exposures"}
        | {"tests": {name: _rounded_test(test) for name, test in one["tests"].items()}}
        for one in audit["audits"]
    ]
    copying = [
        {key: round(cell, 2) if isinstance(cell, float) else cell for key, cell in row.items()}
        | {"pictures": None}
        for row in audit["copying"]
    ]
    return {**audit, "audits": audits, "copying": copying}


def _rounded_test(test: Finding) -> dict[str, Any]:
    areas = ("auc", "auc_among_tests", "shuffled_auc")
    return {
        "members": None,
        "non_members": None,
        **{key: _rounded(test.get(key)) for key in areas},
        "tpr": {rate: _rounded(found) for rate, found in test["tpr"].items()},
        "least_epsilon": math.floor(10 * test["least_epsilon"]) / 10,
        "roc": [],
        "by_site": {},
        "by_class": {},
    }


def _rounded(found: Finding | None) -> dict[str, float] | None:
    """To hundredths. The interval only widens."""
    if not found:
        return None
    return {
        "value": round(found["value"], 2),
        "low": math.floor(100 * found["low"]) / 100,
        "high": math.ceil(100 * found["high"]) / 100,
    }
