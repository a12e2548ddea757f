"""Run folders that earlier releases wrote open whole.

That of 0.1.0 is `tiny.CLASSIFICATION`, complete. Those of 0.2.0 were stopped as step 1 began.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

import fedcss
from fedcss.data.partition import places
from fedcss.experiment.running.client_config import read_client_configs
from fedcss.store.run_folder import RunFolder

pytestmark = pytest.mark.plots

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def old(tmp_path):
    path = shutil.copytree(RELEASED / "0.1.0", tmp_path / "runs" / "tiny-skin")
    (path / "private").mkdir(mode=0o700)
    return fedcss.Result(path)


def test_it_is_skipped_as_complete_and_gains_a_report(old, tmp_path):
    before = tiny.outputs(old.path)
    assert tiny.run(tmp_path, tiny.CLASSIFICATION).path == old.path
    assert tiny.outputs(old.path) == before
    assert old.metrics.low.isna().all() and old.score("all", "auroc") is None
    assert f"{old.final['mean_class_recall']:.1f}" in (old.path / "report.html").read_text("utf-8")


def test_it_can_be_audited_exported_and_applied(old, tmp_path):
    (found,) = fedcss.audit_run(old, progress=False)["audits"]
    assert found["observer"] == "holder" and found["tests"]["tracing"]["auc"]
    Image.new("RGB", (9, 9)).save(tmp_path / "x.png")
    table = fedcss.predict(
        fedcss.export(old, tmp_path / "bundle"), tmp_path / "x.png", tmp_path / "out"
    )
    assert table.read_text().splitlines()[1].split(",")[1] in old.summary["classes"]


def paint_patients(folder):
    """Three shots of each of 24 patients, whose file names repeat in the two class folders."""
    random = np.random.default_rng(0)
    for patient in range(24):
        look = random.integers(20, 235, (32, 32, 3))
        for shot in range(3):
            path = folder / "ab"[patient % 2] / f"{patient // 2}-{shot}.bmp"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((look + 2 * shot).astype("u1")).save(path)


def stopped(name, folder):
    return shutil.copytree(RELEASED / "0.2.0" / name, folder / "runs" / name)


def resume(path, overrides=None):
    overrides = {"name": path.name, **(overrides or {})}
    return fedcss.run(path / "scenario.yaml", path.parent, overrides=overrides, backend="serial")[0]


def split_of(path):
    return [places({"": config.holdings}) for config in read_client_configs(RunFolder(path))]


def test_a_stopped_private_run_keeps_its_split_and_its_spending(tmp_path, capfd):
    before = split_of(path := stopped("private", tmp_path))
    result = resume(path)
    assert "keeps the split" in capfd.readouterr().err
    assert split_of(path) == before and result.summary["format"] == 1
    assert "data_digest" not in result.summary
    assert result.ledger.step.tolist() == [0, 1, 1]
    assert result.ledger.epsilon.max() == pytest.approx(8, abs=1e-3)
    assert resume(path).final == result.final
    assert fedcss.audit_run(result, progress=False)["audits"]


def test_a_stopped_run_resumes_on_its_moved_data_but_not_on_changed_data(tmp_path):
    before = split_of(path := stopped("folders", tmp_path))
    paint_patients(root := tmp_path / "moved")
    Image.new("RGB", (32, 32), "brown").save(root / "a" / "new.bmp")
    with pytest.raises(fedcss.InputError, match="the data or weights have changed"):
        resume(path, {"data.root": str(root)})
    (root / "a" / "new.bmp").unlink()
    result = resume(path, {"data.root": str(root)})
    assert split_of(path) == before and result.summary["status"] == "complete"
    assert set(result.metrics.query("metric == 'auroc' or low >= 0").step) == {1}
    assert set(result.metrics.query("metric == 'f1'").step) == {0, 1}
    assert fedcss.audit_run(result, progress=False)["audits"]
