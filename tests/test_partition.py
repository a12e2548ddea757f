from collections import Counter
from dataclasses import replace

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import fedcss
from fedcss.data.partition import loose_ends, partition, places
from fedcss.data.source import Item
from fedcss.data.splits import split_groups
from fedcss.data.synthetic import Synthetic
from fedcss.data.view import training_view
from fedcss.scenario.population import list_sites
from fedcss.scenario.schema import Arrival, Population, Site
from fedcss.scenario.settings import Split

SOURCE = Synthetic(format="synthetic", images=400, image_size=32)
FRAMES = SOURCE.catalogue("segmentation")
CLASSES = SOURCE.class_names("segmentation")


def client_data(*arrivals, retain=False):
    site = Site(arrivals=[Arrival(step=step, classes=names) for step, names in arrivals])
    return partition(FRAMES, {"one": site}, Split(), retain)["one"]


def ids(view):
    return {example.item.id for example in view.examples}


@given(st.integers(0, 999), st.integers(1, 12), st.sampled_from(["iid", "dirichlet"]))
def test_an_image_has_one_site_and_a_group_one_part(seed, count, kind):
    sites = list_sites(Population(count=count, partition=kind, protocol="2-1"), CLASSES, seed)
    held = partition(FRAMES, sites, Split(seed=seed), False)
    rows = [(i, site, p) for site in held for p, items in held[site].items.items() for i in items]
    assert sorted(item.id for item, _, _ in rows) == [item.id for item in FRAMES]
    assert len({(item.group, site, part) for item, site, part in rows}) == len(FRAMES) // 2


@given(st.integers(0, 999), st.randoms(use_true_random=False))
def test_the_split_is_stratified_and_ignores_the_order_of_the_rows(seed, random):
    items = SOURCE.catalogue("classification")
    parts = split_groups(items, Split(seed=seed))
    tested = Counter(item.classes for item in items if parts[item.group] == "test")
    assert all(abs(count - 16) <= 4 for count in tested.values())
    assert parts == split_groups(random.sample(items, len(items)), Split(seed=seed))
    assert parts != split_groups(items, Split(seed=seed + 1))


def test_the_test_part_stays_the_same_whatever_the_validation_share():
    def tested(share):
        parts = split_groups(FRAMES, Split(validation=share))
        return {group for group, part in parts.items() if part == "test"}

    assert tested(0) == tested(0.3)


def test_large_groups_are_tested_as_often_as_small_ones():
    items = [Item(f"{g}-{n}", str(g), ("a",)) for g in range(4000) for n in range(1 + g % 2 * 4)]
    parts = split_groups(items, Split())
    large = [parts[str(group)] == "test" for group in range(1, 4000, 2)]
    assert sum(large) / len(large) == pytest.approx(0.2, abs=0.02)


def test_a_class_that_arrives_twice_has_its_groups_dealt_out():
    held = client_data((0, ["polyp"]), (1, ["polyp"]))
    first, second = (training_view(SOURCE, held, step, retained=True) for step in (0, 1))
    assert not {e.item.group for e in first.examples} & {e.item.group for e in second.examples}
    assert ids(first) | ids(second) == {i.id for i in held.items["train"] if "polyp" in i.classes}
    assert abs(len(first) - len(second)) <= 2


@pytest.mark.parametrize("retain", [False, True])
def test_a_frame_arrives_again_with_only_its_new_labels_unless_retained(retain):
    held = client_data((0, ["polyp"]), (1, ["ulcer"]), retain=retain)
    first, second = (training_view(SOURCE, held, step, retained=True) for step in (0, 1))
    again = [at for at, e in enumerate(second.examples) if {"polyp", "ulcer"} == {*e.item.classes}]
    maps = second.take(again).label_maps(("background", "polyp", "ulcer"))
    assert set(maps.flat) == ({0, 1, 2} if retain else {0, 2})
    assert (ids(first) <= ids(second)) == retain


def test_the_short_form_follows_its_protocol_in_a_seeded_order():
    def steps(seed):
        sites = list_sites(Population(count=100, protocol="2-1", order_seed=seed), CLASSES, 0)
        assert list(sites)[::99] == ["site-001", "site-100"]
        return [arrival.classes for arrival in sites["site-050"].arrivals]

    assert steps(None) == [CLASSES[:2], CLASSES[2:3], CLASSES[3:]]
    assert steps(1) == steps(1)
    assert len({tuple(steps(seed)) for seed in range(10)}) > 3


def test_frames_without_a_lesion_are_all_held_under_shares_by_class():
    healthy = [Item(f"healthy-{at}", f"healthy-{at}", ()) for at in range(100)]
    sites = list_sites(Population(count=5, partition="dirichlet"), CLASSES, 0)
    assert len(places(partition(FRAMES + healthy, sites, Split(), False))) == len(FRAMES) + 100


def test_a_class_that_a_given_split_does_not_train_on_is_named():
    items = [
        replace(item, group=item.id, part="test" if "ulcer" in item.classes else "train")
        for item in FRAMES
    ]
    held = partition(items, list_sites(Population(count=2), CLASSES, 0), Split(), False)
    assert list(loose_ends(held)) == [
        "classes with no training image, which cannot be learnt: ulcer"
    ]


def test_a_protocol_may_not_start_with_more_classes_than_there_are(tmp_path):
    path = tiny.write(tmp_path, tiny.CLASSIFICATION, sites={"count": 2, "protocol": "10-1"})
    with pytest.raises(fedcss.InputError, match="protocol: starts with 10 classes, but there are"):
        fedcss.check(path)
