"""A run folder that release 0.1.0 wrote, of `tiny.CLASSIFICATION`, opens whole."""

import shutil
from pathlib import Path

import pytest
import tiny
from PIL import Image

import fedcss


@pytest.fixture
def old(tmp_path):
    path = shutil.copytree(
        Path(__file__).parent / "released" / "0.1.0", tmp_path / "runs" / "tiny-skin"
    )
    (path / "private").mkdir(mode=0o700)
    return fedcss.Result(path)


def test_it_is_skipped_as_complete_and_gains_a_report(old, tmp_path):
    before = tiny.outputs(old.path)
    assert tiny.run(tmp_path, tiny.CLASSIFICATION).path == old.path
    assert tiny.outputs(old.path) == before
    assert f"{old.final['mean_class_recall']:.1f}" in (old.path / "report.html").read_text("utf-8")


def test_it_can_be_audited_exported_and_applied(old, tmp_path):
    (found,) = fedcss.audit_run(old, progress=False)["audits"]
    assert found["observer"] == "holder" and found["tests"]["tracing"]["auc"]
    Image.new("RGB", (9, 9)).save(tmp_path / "x.png")
    table = fedcss.predict(
        fedcss.export(old, tmp_path / "bundle"), tmp_path / "x.png", tmp_path / "out"
    )
    assert table.read_text().splitlines()[1].split(",")[1] in old.summary["classes"]
