"""The cache keeps to its limit, and drops only what is its own and can be spared."""

import os
import time

import pytest
import tiny
import torch

from fedcss import InputError
from fedcss.core.seeds import digest
from fedcss.store.cache import cached, cached_rows

MEGABYTE = torch.zeros(1, 1_000_000, dtype=torch.uint8)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDCSS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def age(cache):
    """Make everything a day older."""
    for path in cache.rglob("*.safetensors"):
        then = path.stat().st_mtime - 24 * 3600
        os.utime(path, (then, then))


def entry(name):
    cached("encoded", digest(name), lambda: {"values": MEGABYTE})


def row(name):
    cached_rows("images", name, "site", [digest(name)], lambda _: MEGABYTE)


def test_what_was_used_longest_ago_goes_first(cache, monkeypatch):
    for make, name in zip([entry, row, entry, row, entry], "abcde", strict=True):
        make(name)
        age(cache)
    entry("a")
    row("b")
    age(cache)
    monkeypatch.setenv("FEDCSS_CACHE_GB", "0.0035")
    entry("e")
    assert {path.stem for path in cache.glob("encoded/*")} == {digest("a"), digest("e")}
    assert [path.parent.name for path in cache.glob("images/*/*.safetensors")] == ["b"]


def test_recent_entries_and_other_files_are_spared(cache, monkeypatch):
    cached("generators", f"{digest('orphan')}-3", lambda: {"values": MEGABYTE})
    entry("stale")
    (cache / "encoded" / "my-model.safetensors").write_bytes(b"mine")
    age(cache)
    entry("recent")
    monkeypatch.setenv("FEDCSS_CACHE_GB", "0")
    entry("new")
    left = {path.stem for path in cache.rglob("*.safetensors")}
    assert left == {"my-model", *map(digest, ["recent", "new"])}


def test_a_run_is_the_same_after_its_entries_were_dropped(tmp_path, cache, monkeypatch):
    first = tiny.run(tmp_path / "first", tiny.SEGMENTATION)
    age(cache)
    monkeypatch.setenv("FEDCSS_CACHE_GB", "0")
    again = tiny.run(tmp_path / "again", tiny.SEGMENTATION)
    left = list(cache.rglob("*.safetensors"))
    assert min(path.stat().st_mtime for path in left) > time.time() - 3600
    assert tiny.outputs(again.path) == tiny.outputs(first.path)


@pytest.mark.parametrize("setting", ["20GB", "-1", "nan"])
def test_a_limit_that_is_no_number_is_named(cache, monkeypatch, setting):
    monkeypatch.setenv("FEDCSS_CACHE_GB", setting)
    with pytest.raises(InputError, match=f"FEDCSS_CACHE_GB: '{setting}'"):
        entry("a")
