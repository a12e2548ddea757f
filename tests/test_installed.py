"""The package as users get it: built into a wheel, and run far from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

import fedcss

pytestmark = pytest.mark.long

ROOT = Path(__file__).parent.parent


def test_the_demos_run_from_a_wheel_and_replay_keeps_what_fine_tuning_forgets(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("fedcss", "strategies", "scenarios"):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source]
    subprocess.run(install, check=True)
    for name in (
        "strategies/plop/pod.py",
        "scenarios/skin7.yaml",
        "learning/__init__.pyi",
        "py.typed",
    ):
        assert (site / "fedcss" / name).is_file()

    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    ended = tiny.command("run", "demo-endoscopy", "demo-skin", **elsewhere)
    assert ended.returncode == 0, ended.stderr
    assert "mIoU" in ended.stdout
    floor = ("--set", "strategy.name=finetune", "--set", "strategy.replay=null", "--backend=serial")
    assert tiny.command("run", "demo-endoscopy", *floor, **elsewhere).returncode == 0

    def old_classes(name):
        metrics = fedcss.Result(tmp_path / "runs" / name).metrics.set_index("class").loc["old"]
        return metrics.query("step == 2 and site == 'all' and metric == 'miou'").value.item()

    assert old_classes("demo-endoscopy") > 40
    assert old_classes("demo-endoscopy+strategy=finetune+strategy.replay=null") < 10
    assert fedcss.Result(tmp_path / "runs/demo-skin").final["mean_class_recall"] > 60
