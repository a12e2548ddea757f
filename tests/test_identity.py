"""A run and a cache entry are known by all that decides them, and by nothing else."""

import shutil
import sys

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny import CLASSIFICATION, SEGMENTATION

import fedcss
from fedcss.core import version
from fedcss.core.errors import DamagedFileError
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.journal import Journal
from fedcss.store.run_folder import RunFolder

PLUG_IN = """
from fedcss.strategies import ncm

class Mine(ncm.NCM):
    def head(self, summaries, settings):
        {statement}
        nearest = super().head(summaries, settings)
        return lambda features: SIGN * nearest(features)
"""


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def identity(result):
    return RunFolder(result.path).identity()


def with_plug_in(folder, statement="from helper import SIGN", helper="helper.py"):
    (folder / helper).parent.mkdir(parents=True, exist_ok=True)
    (folder / helper).write_text("SIGN = 1\n")
    (folder / "mine.py").write_text(PLUG_IN.format(statement=statement))
    return lambda **changes: tiny.run(
        folder, CLASSIFICATION, **{"strategy": {"name": "mine.py"}} | changes
    )


def prediction(run, folder, **options):
    Image.new("RGB", (9, 9), "brown").save(folder / "x.png")
    return fedcss.predict(run, folder / "x.png", folder / "out", **options).read_text()


@pytest.mark.parametrize(
    ("statement", "helper"),
    [
        ("from helper import SIGN", "helper.py"),
        ("import lab.signs; SIGN = lab.signs.SIGN", "lab/signs.py"),
        ("from lab import signs; SIGN = signs.SIGN", "lab/signs.py"),
        ("from elsewhere import SIGN", "on-the-path/elsewhere.py"),
    ],
)
def test_a_run_keeps_the_code_that_it_ran(tmp_path, monkeypatch, statement, helper):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "on-the-path")])
    run = with_plug_in(tmp_path, statement, helper)
    first = run()
    before = prediction(first, tmp_path)
    (tmp_path / helper).write_text("SIGN = -1\n")
    with pytest.raises(fedcss.InputError, match=r"mine\.py, or a module that it imports, has chan"):
        run()
    edited = run(name="edited")
    assert edited.final["accuracy"] < 20 < 50 < first.final["accuracy"]
    assert identity(edited)["series_digest"] != identity(first)["series_digest"]
    (tmp_path / "mine.py").unlink()
    assert prediction(first, tmp_path) == before
    (again,) = fedcss.run(first.path / "scenario.yaml", tmp_path / "again", backend="serial")
    assert tiny.outputs(again.path) == tiny.outputs(first.path)


def test_a_renamed_plug_in_is_the_same_run(tmp_path):
    run = with_plug_in(tmp_path)
    written = (run().path / "model.safetensors").stat().st_mtime_ns
    (tmp_path / "mine.py").rename(tmp_path / "ours.py")
    again = run(strategy={"name": "ours.py"})
    assert (again.path / "model.safetensors").stat().st_mtime_ns == written


def test_nothing_inside_a_folder_vouches_for_its_code(tmp_path):
    run = with_plug_in(tmp_path)
    foreign = shutil.copytree(run().path, tmp_path / "theirs" / "runs" / "tiny-skin")
    with pytest.raises(fedcss.InputError, match="--trust-code"):
        prediction(foreign, tmp_path)
    assert prediction(foreign, tmp_path, trust_code=True)
    alarm = tmp_path / "ran"
    for folder in (foreign, tmp_path / "runs" / "tiny-skin"):
        with (folder / "code" / "mine.py").open("a") as file:
            file.write(f"open({str(alarm)!r}, 'w').close()\n")
        for command in (fedcss.audit_run, lambda one: fedcss.export(one, tmp_path / "bundle")):
            with pytest.raises(fedcss.InputError, match="--trust-code"):
                command(folder)
        fedcss.write_report(folder.parent)
    with pytest.raises(fedcss.InputError, match="differs in strategy"):
        tiny.run(tmp_path / "theirs", CLASSIFICATION)
    tiny.run(tmp_path / "theirs", CLASSIFICATION, name="neighbour")
    assert not alarm.exists()


def framed(folder, labels, wards=None):
    """Frames with a row for each of their three masks."""
    random, rows = np.random.default_rng(0), ["image,mask,label,ward"]
    for frame in range(12):
        (folder / "data").mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (32, 32, 3), "u1")).save(
            folder / f"data/{frame}.png"
        )
        for at, label in enumerate(labels):
            mask = np.zeros((32, 32), "u1")
            mask[8:24, 2 + 10 * at : 10 + 10 * at] = 255
            Image.fromarray(mask).save(folder / f"data/{frame}-{at}.png")
            rows.append(f"{frame}.png,{frame}-{at}.png,{label},{(wards or 'xy')[frame % 2]}")
    (folder / "data/list.csv").write_text("\n".join(rows))
    arrivals = [
        {"step": step, "classes": ["a", "b"], "select": {"ward": ward}}
        for step, ward in enumerate("xy")
    ]
    return SEGMENTATION | {
        "data": {"format": "manifest", "manifest": "data/list.csv", "image_size": 32},
        "sites": {"north": {"arrivals": arrivals}},
        "strategy": {"name": "ridge", "features": 8},
        "privacy": {"min_count": 1},
    }


@pytest.mark.parametrize("change", [("abb",), ("aab", "yx")])
def test_data_that_are_labelled_or_ordered_anew_are_another_run(tmp_path, change):
    first = tiny.run(tmp_path, framed(tmp_path, "aab"))
    changed = framed(tmp_path, *change)
    with pytest.raises(fedcss.InputError, match="the data or weights have changed"):
        tiny.run(tmp_path, changed)
    other = tiny.run(tmp_path, changed, name="other")
    assert identity(other)["series_digest"] != identity(first)["series_digest"]


def test_data_that_were_only_moved_are_the_same_run_and_seeds_the_same_series(tmp_path):
    scenario = framed(tmp_path, "aab")
    first = tiny.run(tmp_path, scenario)
    written = (first.path / "model.safetensors").stat().st_mtime_ns
    (tmp_path / "data").rename(tmp_path / "moved")
    scenario["data"]["manifest"] = "moved/list.csv"
    assert (tiny.run(tmp_path, scenario).path / "model.safetensors").stat().st_mtime_ns == written
    other = identity(tiny.run(tmp_path, scenario, {"data.split.seed": 1}))
    assert [key for key, value in identity(first).items() if other[key] == value] == [
        "series_digest"
    ]


def test_under_differential_privacy_no_public_file_holds_a_digest_of_the_data(tmp_path):
    result = tiny.run(tmp_path, CLASSIFICATION, privacy={"dp": {"epsilon": 8}})
    public = [p for p in result.path.rglob("*") if p.is_file() and "private" not in p.parts]
    digests = [value.encode() for value in identity(result).values()]
    assert len(digests) == 3 and not any(d in path.read_bytes() for d in digests for path in public)
    assert tiny.run(tmp_path, CLASSIFICATION, privacy={"dp": {"epsilon": 8}}).final == result.final


def test_a_sites_own_split_is_its_alone(tmp_path):
    arrivals = [{"step": 0, "classes": ["nevus"]}]
    sites = {
        "north": {"data": {"seed": 1, "split": {"test": 0.5}}, "arrivals": arrivals},
        "south": {"data": {"seed": 2}, "arrivals": arrivals},
        "east": {"arrivals": arrivals},
    }
    scenario = fedcss.load_scenario(tiny.write(tmp_path, CLASSIFICATION, sites=sites))
    (plan,) = fedcss.check(scenario, {"data.split.seed": 3})
    assert [len(held.items["test"]) for held in plan.client_data.values()] == [300, 120, 120]
    assert [data.split.seed for data in plan.scenario.own_data.values()] == [3, 3]
    sites["north"]["data"]["image_size"] = 64
    with pytest.raises(fedcss.InputError, match="image_size: must be the same at every site"):
        fedcss.check(tiny.write(tmp_path, CLASSIFICATION, sites=sites))


@given(st.data())
def test_any_changed_byte_of_stored_arrays_is_found(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("arrays") / "a.safetensors"
    save_arrays(path, {"a": torch.arange(40.0), "b": torch.ones(2, 3)})
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(37, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    with pytest.raises(DamagedFileError):
        load_arrays(path)


@pytest.mark.parametrize("base", [CLASSIFICATION, SEGMENTATION])
def test_zeroed_cache_entries_and_models_are_made_again(tmp_path, monkeypatch, base):
    monkeypatch.setenv("FEDCSS_CACHE", str(tmp_path / "cache"))
    result = tiny.run(tmp_path, base)
    whole = tiny.outputs(result.path)
    for path in [*(tmp_path / "cache").rglob("*.safetensors"), result.path / "model.safetensors"]:
        zero_second_half(path)
    with pytest.raises(fedcss.RunError, match="does not match its checksum"):
        prediction(result, tmp_path)
    assert tiny.outputs(tiny.run(tmp_path, base).path) == whole


@pytest.mark.parametrize("pattern", ["journal/*.safetensors", "sites/*/shelf/replay-0.safetensors"])
def test_a_zeroed_checkpoint_or_replay_is_made_again(tmp_path, monkeypatch, pattern):
    whole, commit = tiny.outputs(tiny.run(tmp_path / "whole", SEGMENTATION).path), Journal.commit

    def interrupt(journal, entry):
        commit(journal, entry)
        if len(journal.entries) == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "commit", interrupt)
        tiny.run(tmp_path, SEGMENTATION)
    zero_second_half(max((tmp_path / "runs/tiny/private").glob(pattern)))
    assert tiny.outputs(tiny.run(tmp_path, SEGMENTATION).path) == whole


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("mib.py", set()),
        ("loop.py", {"first-steps"}),
        ("bank.py", {"generators"}),
    ],
)
def test_an_edit_of_fedcss_discards_only_the_entries_that_it_could_change(
    tmp_path, monkeypatch, request, edited, stale
):
    monkeypatch.setenv("FEDCSS_CACHE", str(cache := tmp_path / "cache"))
    tiny.run(tmp_path / "before", SEGMENTATION)
    before, hashed = set(cache.rglob("*.safetensors")), version.file_digest
    monkeypatch.setattr(version, "file_digest", lambda p: "" if p.name == edited else hashed(p))
    request.addfinalizer(version.code_digest.cache_clear)
    version.code_digest.cache_clear()
    tiny.run(tmp_path / "after", SEGMENTATION)
    made = set(cache.rglob("*.safetensors")) - before
    assert {path.relative_to(cache).parts[0] for path in made} == stale
