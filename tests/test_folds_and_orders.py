"""Cross-validation by group, and shuffled orders of the classes."""

import random
from collections import Counter

import pytest
import tiny

import fedcss
from fedcss.data.partition import places
from fedcss.experiment.planning.drafts import series_name
from fedcss.experiment.running.identity import identity_of
from fedcss.scenario.order import shuffled
from fedcss.scenario.schema import Arrival, Site
from fedcss.scenario.timeline import build_steps, timeline_problems

SKIN = tiny.CLASSIFICATION | {"strategy": {"name": "ncm"}}
OWN_DATA = {"sites.south.data": {"images": 90, "seed": 1}}


def plans(folder, overrides, base=SKIN, **changes):
    return fedcss.check(tiny.write(folder, base, **changes), overrides)


def groups(plan, part):
    return {item.group for held in plan.client_data.values() for item in held.items[part]}


@pytest.mark.parametrize("privacy", [{}, {"dp": {"epsilon": 4}}])
def test_each_group_is_tested_once_and_stays_at_its_site(tmp_path, privacy):
    sites = {"count": 3, "partition": "dirichlet"}
    folds = plans(tmp_path, {"data.split.folds": 4}, sites=sites, privacy=privacy)
    assert [plan.scenario.data.split.fold for plan in folds] == [0, 1, 2, 3]
    tested = Counter(group for plan in folds for group in groups(plan, "test"))
    assert (len(tested), set(tested.values())) == (300, {1})
    for plan in folds:
        train, validation, test = (groups(plan, part) for part in ("train", "validation", "test"))
        assert len(train | validation | test) == len(train) + len(validation) + len(test) == 300
        slack = 20 if privacy else 1
        assert abs(len(test) - 75) <= slack
        assert abs(len(validation) - 30) <= slack
    homes = [{name: at[0] for name, at in places(plan.client_data).items()} for plan in folds]
    assert all(home == homes[0] for home in homes)


def test_folds_multiply_a_sweep_and_form_one_series_and_one_can_be_picked(tmp_path):
    data = SKIN["data"] | {"split": {"folds": 3}}
    runs = plans(tmp_path, {}, data=data, sweep={"seed": [0, 1]})
    assert [plan.scenario.name for plan in runs] == [
        f"tiny-skin+data.split.fold={fold}+seed={seed}" for seed in (0, 1) for fold in range(3)
    ]
    assert {series_name(plan.scenario.name) for plan in runs} == {"tiny-skin"}
    assert len({identity_of(plan)["test_digest"] for plan in runs}) == 3
    (picked,) = plans(tmp_path, {"data.split.fold": 2, "seed": 1}, data=data)
    assert (picked.scenario, picked.client_data) == (runs[-1].scenario, runs[-1].client_data)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.split.fold": 0}, "data.split.fold: needs data.split.folds"),
        ({"data.split": {"folds": 3, "fold": 3}}, "data.split.fold: is 0 to 2"),
        ({"data.split.folds": 1}, "data.split.folds: Input should be greater"),
        ({"data.split.folds": "five"}, "data.split.folds: Input should be a valid integer"),
        ({"data.split": {"folds": 2, "validation": 0.5}}, "nothing to train on"),
        ({"data.split": {"folds": 2, "test": 0.3}}, "data.split.test: changes nothing"),
        ({"sites.north.data.split.folds": 2}, "sites.north.data.split: the folds must be the same"),
        ({"data.split.folds": 90, "data.images": 30}, "data.split.folds: no site is left"),
    ],
)
def test_impossible_folds_are_refused(tmp_path, overrides, message):
    with pytest.raises(fedcss.InputError, match=message):
        plans(tmp_path, overrides)


def test_a_fault_of_the_split_is_named_once_and_not_for_each_site_that_inherits_it():
    with pytest.raises(fedcss.InputError) as refusal:
        fedcss.check(SKIN, OWN_DATA | {"data.split.folds": 1})
    (problem,) = refusal.value.problems
    assert ": data.split.folds: " in problem


def test_the_bundles_of_folds_are_one_series_though_a_site_has_its_own_data(tmp_path):
    overrides = OWN_DATA | {"data.split.folds": 2, "data.images": 90, "privacy.min_count": 1}
    runs = fedcss.run(SKIN, tmp_path, overrides=overrides, backend="serial", progress=False)
    bundles = [fedcss.export(run, tmp_path / "bundles" / run.name) for run in runs]
    scores = fedcss.compare(bundles).scores
    (mean,) = scores.query("step == 1 and `class` == 'all' and metric == 'accuracy'")["mean"]
    assert mean == pytest.approx(runs.final.accuracy.mean())
    with pytest.raises(fedcss.InputError, match=r"a folder of runs; name one, such as .*fold=0"):
        fedcss.export(tmp_path)


def random_sites(draw):
    sites = {}
    for name in "xyz":
        steps = sorted(draw.sample(range(4), draw.randint(1, 3)))
        sites[name] = Site(
            arrivals=[
                Arrival(step=step, classes=draw.sample("abcdef", draw.randint(1, 2)))
                for step in steps
            ],
            joins=draw.choice([None, steps[0]]),
            leaves=draw.choice([None, None, steps[-1] + 1]),
        )
    return sites


def test_a_shuffled_timeline_is_valid_and_every_site_keeps_its_classes():
    def brought(sites):
        return [{c for one in site.arrivals for c in one.classes} for site in sites.values()]

    def new(sites):
        return [set(step.new) for step in build_steps(sites, "classification")]

    draw, changed = random.Random(0), 0
    for seed in range(200):
        if list(timeline_problems(sites := random_sites(draw), "classification", None)):
            continue
        other = shuffled(sites, seed)
        assert not list(timeline_problems(other, "classification", None))
        assert brought(other) == brought(sites)
        assert list(map(len, new(other))) == list(map(len, new(sites)))
        changed += new(other) != new(sites)
    assert changed > 60


def test_every_order_is_about_equally_likely():
    site = Site(arrivals=[Arrival(step=at, classes=[name]) for at, name in enumerate("abc")])
    drawn = (shuffled({"one": site}, seed) for seed in range(300))
    orders = Counter(build_steps(sites, "classification")[-1].classes for sites in drawn)
    assert len(orders) == 6
    assert min(orders.values()) > 30


def test_order_seed_is_a_seed_of_a_series_and_leaves_the_test_images_alone(tmp_path):
    runs = plans(tmp_path, {}, sweep={"order_seed": list(range(5))})
    assert len({frozenset(plan.steps[0].new) for plan in runs}) > 1
    assert {series_name(plan.scenario.name) for plan in runs} == {"tiny-skin"}
    assert len({identity_of(plan)["test_digest"] for plan in runs}) == 1
    for plan in runs:
        arriving = plan.arriving("north", plan.steps[0]).examples
        assert {c for one in arriving for c in one.item.classes} <= set(plan.steps[0].new)


def test_order_seed_takes_the_place_of_that_of_the_short_form(tmp_path):
    sites = {"count": 2, "protocol": "2-1", "order_seed": 1}
    orders = [
        plans(tmp_path, overrides, sites=sites)[0].steps
        for overrides in ({}, {"order_seed": 2}, {"sites.order_seed": 2})
    ]
    assert orders[0] != orders[1] == orders[2]
    with pytest.raises(fedcss.InputError, match="order_seed: changes nothing"):
        plans(tmp_path, {"order_seed": 1}, sites={"count": 2})
