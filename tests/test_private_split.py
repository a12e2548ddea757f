"""Under differential privacy, where a unit goes depends on that unit alone."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures_on_disk import Study, placed, scene

from fedcss import InputError
from fedcss.data.partition import partition
from fedcss.data.source import Item
from fedcss.data.splits import split_groups
from fedcss.scenario.population import list_sites
from fedcss.scenario.schema import Arrival, Population
from fedcss.scenario.settings import Split

ARRIVALS = tuple(Arrival(step=at, classes=tuple(c)) for at, c in enumerate(["ab", "ac", "abc"]))


def whereabouts(client_data, name=lambda item: item.id):
    return {
        name(item): (site, part, [one.items.get(item.id) for one in held.deliveries])
        for site, held in client_data.items()
        for part, items in held.items.items()
        for item in items
    }


@settings(derandomize=True, max_examples=8, deadline=None)
@given(st.integers(0, 999), st.sampled_from(["group", "image"]), st.booleans())
def test_removing_any_unit_moves_no_other(seed, unit, disjoint):
    random = np.random.default_rng(seed)
    items = [
        Item(f"i{at}", f"g{random.integers(15)}", tuple(c for c in "abc" if random.random() < 0.4))
        for at in range(30)
    ] + [Item("rare", "alone", ("A rare class",))]

    def places(some):
        classes = sorted({name for item in some for name in item.classes})
        sites = list_sites(Population(count=3, partition="dirichlet"), classes, seed, alone=True)
        sites = {name: one.model_copy(update={"arrivals": ARRIVALS}) for name, one in sites.items()}
        first_steps = {"c": 1} if disjoint else {}
        split = Split(public=0.2, seed=seed)
        return whereabouts(partition(some, sites, split, False, first_steps, unit))

    before = places(items)
    for gone in {item.id if unit == "image" else item.group for item in items}:
        rest = [item for item in items if gone not in (item.id, item.group)]
        assert places(rest) == {item.id: before[item.id] for item in rest if item.id in before}


def test_the_shares_hold_on_average():
    items = [Item(str(at), str(at), ("a",)) for at in range(5000)]
    parts = Counter(split_groups(items, Split(public=0.5), alone=True).values())
    assert parts == pytest.approx({"test": 1000, "validation": 500, "train": 1750}, abs=90)


@pytest.mark.parametrize("unit", ["group", "image", "site"])
def test_no_file_of_a_table_moves_another(tmp_path, unit):
    """One stem repeats, which changes every id, and one picture is there twice."""
    study = Study(tmp_path, 30)
    study.add("again/0.png", scene(99))
    study.add("!copy.bmp", scene(2))
    changes = {"privacy.dp": {"epsilon": 4, "unit": unit}, "data.split.public": 0.2}
    if unit == "site":
        changes["strategy.name"] = "finetune"
        changes["model.group_norm"] = "all"

    def places():
        plan = study.check(changes, sites={"count": 3, "partition": "dirichlet"})
        public = {item.files[0]: "public" for item in plan.public}
        return whereabouts(plan.client_data, lambda item: item.files[0]) | public

    before = places()
    assert before[str(tmp_path / "2.png")] == before[str(tmp_path / "!copy.bmp")]
    for _ in range(3):
        del before[str(tmp_path / Path(study.rows.pop()["image"]))]
        assert places() == before


def test_no_patient_is_joined_to_another_or_dropped_for_one(tmp_path):
    study = Study(tmp_path)
    for number in range(30):
        study.add(f"{number}.png", scene(number), "ab"[number % 2], group=f"p{number}")
    private = {"privacy.dp.epsilon": 4}
    before = placed(study.check(private))
    for number in range(30):
        study.add(f"copy{number}.png", scene(number), group="bridge")
    with pytest.raises(InputError, match=r"data.duplicates: .*differential privacy"):
        study.check(private | {"data.duplicates": "drop"})
    assert before.items() < placed(study.check(private | {"data.duplicates": "keep"})).items()


def test_a_class_of_one_patient_must_be_listed(tmp_path):
    study = Study(tmp_path, 30)
    study.add("rare.png", scene(99), "rare")
    with pytest.raises(InputError, match=r"sites.classes: the class 'rare' rests on one group"):
        study.check({"privacy.dp.epsilon": 4})
    plan = study.check({"privacy.dp.epsilon": 4, "sites.classes": ["a", "b", "rare"]})
    assert plan.steps[-1].classes == ("a", "b", "rare")
