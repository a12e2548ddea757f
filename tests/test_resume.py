"""Run folders and caches: what is resumed, skipped, shared and refused."""

import errno
import json
import os
import statistics

import pandas as pd
import pytest
import tiny
import torch
from PIL import Image
from tiny import CLASSIFICATION, SEGMENTATION

import fedcss
from fedcss.method.segmentation.client import SegmentationClient
from fedcss.replay.singan.bank import Bank
from fedcss.store import arrays
from fedcss.store.journal import Journal
from fedcss.store.run_folder import RunFolder

STAGES = 12


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return tiny.outputs(tiny.run(tmp_path_factory.mktemp("unbroken"), SEGMENTATION).path)


def stop_before_commit(folder, stage):
    """Interrupt a run when a stage has done all its work, but has not been recorded."""
    commit = Journal.commit

    def interrupt(journal, entry):
        if len(journal.entries) == stage:
            raise KeyboardInterrupt
        commit(journal, entry)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "commit", interrupt)
        tiny.run(folder, SEGMENTATION)


def count_calls(monkeypatch, owner, name, fail_at=None):
    calls, original = [], getattr(owner, name)

    def counted(*arguments):
        if len(calls) == fail_at:
            calls.append(None)
            raise KeyboardInterrupt
        calls.append(arguments[0])
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_a_run_stopped_at_every_stage_in_turn_equals_the_unbroken_one(
    tmp_path, unbroken, fresh_cache
):
    for stage in range(STAGES):
        stop_before_commit(tmp_path, stage)
        fresh_cache()
    assert tiny.outputs(tiny.run(tmp_path, SEGMENTATION).path) == unbroken


@pytest.mark.parametrize("stage", [2, 4, 5, 11])
@pytest.mark.parametrize("pattern", ["*.safetensors", "*.json"])
def test_a_truncated_checkpoint_is_reported_and_made_again(
    tmp_path, unbroken, capfd, stage, pattern, fresh_cache
):
    stop_before_commit(tmp_path, stage)
    journal = tmp_path / "runs/tiny/private/journal"
    newest = max(path for path in journal.glob(pattern) if int(path.stem) < stage)
    os.truncate(newest, newest.stat().st_size // 2)
    (result,) = fedcss.run(tiny.write(tmp_path, SEGMENTATION), tmp_path / "runs", backend="serial")
    assert f"cannot read {newest}" in capfd.readouterr().err
    assert tiny.outputs(result.path) == unbroken


def test_a_half_fitted_bank_resumes_at_its_next_level(tmp_path, monkeypatch, unbroken, fresh_cache):
    fitted = count_calls(monkeypatch, Bank, "fit_next_level", fail_at=1)
    with pytest.raises(KeyboardInterrupt):
        tiny.run(tmp_path, SEGMENTATION)
    result = tiny.run(tmp_path, SEGMENTATION)
    assert len(fitted[2].levels) == 1
    assert tiny.outputs(result.path) == unbroken


def test_a_damaged_cache_is_made_again(tmp_path, monkeypatch, unbroken):
    monkeypatch.setenv("FEDCSS_CACHE", str(tmp_path / "cache"))
    tiny.run(tmp_path / "first", SEGMENTATION)
    for path in (tmp_path / "cache").rglob("*.safetensors"):
        os.truncate(path, 50)
    assert tiny.outputs(tiny.run(tmp_path, SEGMENTATION).path) == unbroken


def full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory")


def diverge(site, round_index, model, train=SegmentationClient.train):
    payload = train(site, round_index, model)
    payload.arrays["classifier.class:polyp"][0] = torch.nan
    return payload


@pytest.mark.parametrize(
    ("owner", "name", "fault", "message"),
    [
        (arrays, "save_file", full_disk, "cannot write .*: No space left on device"),
        (
            SegmentationClient,
            "train",
            out_of_memory,
            "ran out of memory; lower training.batch_size",
        ),
        (SegmentationClient, "train", diverge, "site 'north'.*polyp' is not finite"),
    ],
)
def test_a_fault_is_explained_and_loses_no_finished_round(
    tmp_path, monkeypatch, unbroken, owner, name, fault, message
):
    stop_before_commit(tmp_path, 6)
    with monkeypatch.context() as patch, pytest.raises(fedcss.RunError, match=message):
        patch.setattr(owner, name, fault)
        tiny.run(tmp_path, SEGMENTATION)
    assert len(Journal(tmp_path / "runs/tiny/private/journal").entries) == 6
    assert tiny.outputs(tiny.run(tmp_path, SEGMENTATION).path) == unbroken


def test_a_complete_run_is_skipped_and_a_changed_one_refused(tmp_path):
    model = tiny.run(tmp_path, CLASSIFICATION).path / "model.safetensors"
    written = model.stat().st_mtime_ns
    tiny.run(tmp_path, CLASSIFICATION, resources={}, description="only words")
    with pytest.raises(fedcss.InputError, match=r"differs in seed, strategy\.components; use"):
        tiny.run(tmp_path, CLASSIFICATION, seed=1, strategy={"name": "gmm", "components": 3})
    assert model.stat().st_mtime_ns == written


def test_changed_data_reuses_neither_the_folder_nor_the_cache(tmp_path):
    rows = [f"lesion{n},image{n},{'mel' if n % 2 else 'nv'}" for n in range(40)]
    (tmp_path / "HAM10000_metadata").write_text("\n".join(["lesion_id,image_id,dx", *rows]))

    def paint(green):
        for n in range(40):
            Image.new("RGB", (8, 8), (n * 6, green, n % 2 * 200)).save(tmp_path / f"image{n}.bmp")

    changes = {
        "data": {"format": "ham10000", "root": str(tmp_path), "image_size": 32},
        "sites": {"count": 1, "classes": ["mel", "nv"]},
    }
    paint(0)
    before = tiny.outputs(tiny.run(tmp_path, CLASSIFICATION, **changes).path)
    paint(99)
    with pytest.raises(fedcss.InputError, match="the data or weights have changed"):
        tiny.run(tmp_path, CLASSIFICATION, **changes)
    after = tiny.outputs(tiny.run(tmp_path / "new", CLASSIFICATION, **changes).path)
    assert after["model.safetensors"] != before["model.safetensors"]


@pytest.mark.parametrize("mine", ["runs/tiny-skin/notes.txt", "runs/results.csv", "runs"])
def test_a_users_own_file_is_never_overwritten(tmp_path, mine):
    (tmp_path / mine).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / mine).write_text("mine")
    with pytest.raises(fedcss.InputError, match="runs"):
        tiny.run(tmp_path, CLASSIFICATION)
    assert (tmp_path / mine).read_text() == "mine"


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    with RunFolder(tmp_path / "runs/tiny-skin").locked():
        with pytest.raises(fedcss.RunError, match="in use by another fedcss command"):
            tiny.run(tmp_path, CLASSIFICATION)
        assert not (tmp_path / "runs/tiny-skin/summary.json").exists()
    assert tiny.run(tmp_path, CLASSIFICATION).summary["status"] == "complete"


def test_methods_share_step_0_and_its_generators_without_changing_the_result(
    tmp_path, monkeypatch, unbroken, fresh_cache
):
    tiny.run(tmp_path, SEGMENTATION, {"strategy.name": "mib", "training.later.updates": 3})
    trained = count_calls(monkeypatch, SegmentationClient, "train")
    fitted = count_calls(monkeypatch, Bank, "fit_next_level")
    assert tiny.outputs(tiny.run(tmp_path, SEGMENTATION).path) == unbroken
    assert {site.context.step.index for site in trained} == {1, 2}
    assert len([bank for bank in fitted if not bank.levels]) <= 2  # Those of step 1.


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"data.split.seed": 1},
        {"data.seed": 1},
        {"training.weight_decay": 0.1},
        {"strategy.name": "finetune"},
        {"aggregation.weighting": "uniform"},
        {"sites.south.arrivals.0.classes": ["polyp", "ulcer"]},
    ],
)
def test_whatever_changes_step_0_is_not_shared(tmp_path, monkeypatch, unbroken, change):
    trained = count_calls(monkeypatch, SegmentationClient, "train", fail_at=1)
    with pytest.raises(KeyboardInterrupt):
        tiny.run(tmp_path, SEGMENTATION, change)
    assert trained[0].context.step.index == 0


def test_results_csv_has_the_mean_and_spread_over_seeds(tmp_path):
    sweep = {"data.split.seed": [0, 1, 2], "strategy.components": [1, 2]}
    path = tiny.write(tmp_path, CLASSIFICATION, sweep=sweep)
    results = fedcss.run(path, tmp_path / "runs", backend="serial", progress=False)
    table = pd.read_csv(tmp_path / "runs/results.csv")
    rows = table[(table.step == 1) & (table["class"] == "all") & (table.metric == "accuracy")]
    assert list(rows.series) == [f"tiny-skin+strategy.components={count}" for count in (1, 2)]
    scores = [result.final["accuracy"] for result in results[1::2]]
    expected = [statistics.mean(scores), statistics.stdev(scores), 3]
    assert list(rows.iloc[1][["mean", "std", "runs"]]) == pytest.approx(expected)
    assert json.loads((results[0].path / "summary.json").read_text())["format"] == 2
