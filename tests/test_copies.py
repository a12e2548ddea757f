"""What `data.duplicates` makes of copies, and how the survey of the data is remembered."""

import os

import numpy as np
import pytest
import tiny
from pictures_on_disk import Study, placed, scene, told
from PIL import Image

import fedcss
from fedcss import InputError
from fedcss.experiment.planning import survey, survey_cache
from fedcss.store.files import cache_folder

ARRIVALS = {"arrivals": [{"step": 0, "classes": ["a", "b"]}]}
DROP, KEEP = {"data.duplicates": "drop"}, {"data.duplicates": "keep"}
CONTAINERS = ["png", "bmp", "tif", "jpg"]


@pytest.mark.parametrize("container", CONTAINERS)
def test_copies_that_agree_are_one_group(tmp_path, container):
    study = Study(tmp_path, 10)
    study.add(f"copy.{container}", scene(0))
    places = placed(study.check())
    assert places["0.png"] == places[f"copy.{container}"]
    assert len({group for *_, group in places.values()}) == 10


@pytest.mark.parametrize("container", CONTAINERS)
def test_copies_with_different_labels(tmp_path, container):
    study, copy = Study(tmp_path, 12), f"copy.{container}"
    study.add(copy, scene(0), "b")
    with pytest.raises(InputError, match=r"data.duplicates: .*0.png is labelled 'a' and .*copy"):
        study.check()
    plan = study.check(DROP)
    assert placed(plan).keys() == {f"{number}.png" for number in range(1, 12)}
    assert told(plan, "dropped for it: 2") and not plan.unheld
    places = placed(study.check(KEEP))
    assert places["0.png"] == places[copy]


def test_copies_in_different_given_parts(tmp_path):
    study = Study(tmp_path, 10, split="train")
    study.rows += Study(tmp_path, 4, first=10, split="test").rows
    study.add("copy.bmp", scene(0), split="test")
    with pytest.raises(InputError, match=r"0.png is in train and .*copy.bmp in test(.|\n)*`drop`"):
        study.check()
    places = placed(study.check(DROP))
    assert "0.png" not in places and places["copy.bmp"][1] == "test" and len(places) == 14
    plan = study.check(KEEP | {"data.split.validation": 0})
    assert [placed(plan)[name][1] for name in ("0.png", "copy.bmp")] == ["train", "test"]
    assert told(plan, "in training, which flatters the scores: 1")


def test_a_group_in_different_given_parts(tmp_path):
    study = Study(tmp_path)
    for number in range(12):
        part = "test" if number > 8 else "train"
        study.add(f"{number}.png", scene(number), "ab"[number % 2], group=number // 2, split=part)
    with pytest.raises(InputError, match=r"data.duplicates: .*both are of the group '4'"):
        study.check()
    assert placed(study.check(DROP)).keys() == {f"{n}.png" for n in range(12) if n != 8}
    places = placed(study.check(KEEP | {"data.split.validation": 0}))
    assert [places[f"{n}.png"][1] for n in range(12)] == ["train"] * 9 + ["test"] * 3


@pytest.mark.parametrize("own_data", [False, True])
def test_copies_at_different_sites(tmp_path, own_data):
    north = Study(tmp_path / "north" if own_data else tmp_path, 10, site="north")
    south = Study(tmp_path / "south" if own_data else tmp_path, 10, first=10, site="south")
    south.add("copy.tif", scene(0), site="south")
    sites = {"north": ARRIVALS, "south": ARRIVALS}
    if own_data:
        sites["south"] = ARRIVALS | {"data": south.data()}
    else:
        north.rows += south.rows
    with pytest.raises(InputError, match=r"data.duplicates: .*0.png is at north and .* at south"):
        north.check(sites=sites)
    places = placed(north.check(DROP, sites=sites))
    assert len(places) == 20 and "copy.tif" not in places
    assert len(placed(north.check(KEEP, sites=sites))) == 21


def test_sites_may_select_from_one_table_as_their_own_data(tmp_path):
    study = Study(tmp_path, 10, site="north")
    study.rows += Study(tmp_path, 10, first=10, site="south").rows
    sites = {name: ARRIVALS | {"data": study.data()} for name in ("north", "south")}
    assert len(placed(study.check(sites=sites))) == 20


def test_copies_with_different_masks(tmp_path):
    mask = np.zeros((64, 64), np.uint8)
    mask[10:30, 10:30] = 255
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for number in range(12):
        scene(number % 11).save(tmp_path / "images" / f"{number}.png")
        Image.fromarray(mask).save(tmp_path / "masks" / f"{number}.{'png' if number else 'bmp'}")
    data = {"format": "folders", "images": "images", "masks": "masks", "classes": {"polyp": 255}}
    path = tiny.write(tmp_path, tiny.SEGMENTATION, data=data, sites={"count": 1})
    assert len(placed(*fedcss.check(path))) == 12
    Image.fromarray(np.roll(mask, 1)).save(tmp_path / "masks" / "11.png")
    with pytest.raises(InputError, match=r"data.duplicates: .*11.png .* with different masks"):
        fedcss.check(path)
    assert len(placed(*fedcss.check(path, DROP))) == 10


def test_a_survey_is_made_again_only_if_it_is_damaged_or_stale(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDCSS_CACHE", str(tmp_path / "cache"))
    decoded, fingerprint = [], survey.fingerprint
    monkeypatch.setattr(survey, "fingerprint", lambda i: decoded.append(1) or fingerprint(i))
    study = Study(tmp_path, 10)
    expected = placed(study.check())
    study.check({"data.split.seed": 1, "data.image_size": 64} | KEEP)
    assert len(decoded) == 10
    for path in cache_folder("surveys").iterdir():
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert placed(study.check()) == expected and len(decoded) == 20
    study.check({"data.classes": ["b", "a"]})
    scene(99).save(tmp_path / "0.png")
    study.check()
    assert len(decoded) == 40


def test_old_surveys_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDCSS_CACHE", str(tmp_path))
    monkeypatch.setattr(survey_cache, "MOST_FILES", 3)
    (idle := cache_folder("surveys") / "idle.json").touch()
    os.utime(idle, (0, 0))
    for key in range(6):
        survey_cache.remembered(key, lambda: {"numbers": np.arange(3)})
        assert not idle.exists()
    assert len(list(cache_folder("surveys").iterdir())) == 3
