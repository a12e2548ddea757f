"""Images that are nearly the same picture are found, and never lie on both sides of a split."""

import io
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from pictures_on_disk import Study, placed, scene, shot, told, with_noise
from PIL import Image, ImageOps

from fedcss import InputError
from fedcss.data.fingerprints import FINGERPRINT, fingerprint
from fedcss.data.grouping import joined
from fedcss.data.near_duplicates import candidate_pairs, similar_pairs
from fedcss.data.source import Item
from fedcss.data.synthetic import Synthetic

DP = {"privacy.dp.epsilon": 4}


def found(images):
    thumbnails = np.frombuffer(b"".join(map(fingerprint, images)), FINGERPRINT)["grey"]
    return set(map(tuple, similar_pairs(thumbnails, candidate_pairs(thumbnails)).tolist()))


def compressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=50)
    return Image.open(file).convert("RGB")


def disc(number, radius=8, noise=12):
    y, x = np.mgrid[:64, :64]
    inside = (y - 28 - number % 5) ** 2 + (x - 28 - number // 5) ** 2 < radius**2
    plain = np.where(inside[..., None], [90, 30, 30], [210, 150, 140]).astype(np.uint8)
    return with_noise(Image.fromarray(plain), number, noise)


def framed(image):
    """As an endoscope shows it: dimmer towards the edge, in a round window on black."""
    y, x = np.mgrid[-1.2:1.2:64j, -1.2:1.2:64j]
    light = np.where(x**2 + y**2 < 1.1, 1 - 0.4 * (x**2 + y**2), 0.05)
    return Image.fromarray((np.asarray(image) * light[..., None]).astype(np.uint8))


@pytest.mark.parametrize(
    "change",
    [
        compressed,
        lambda image: image.resize((50, 40)),
        lambda image: image.point(lambda value: 0.7 * value + 10),
        lambda image: image.crop((2, 1, 96, 96)),
        lambda image: ImageOps.expand(image, (30, 8, 4, 8)),
    ],
)
def test_a_changed_picture_is_found_beside_its_original_alone(change):
    images = [scene(seed, 96) for seed in range(20)]
    assert found([*images, *map(change, images)]) == {(at, at + 20) for at in range(20)}


@pytest.mark.parametrize(
    "picture",
    [
        disc,
        lambda number: disc(number, radius=20),
        lambda number: disc(number, noise=0),
        lambda number: framed(scene(number)),
        lambda number: framed(disc(number)),
        lambda number: Image.new("RGB", (64, 64), (5 * number,) * 3),
    ],
)
def test_a_shared_layout_makes_no_near_duplicates(picture):
    assert not found(map(picture, range(40)))


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_different_lesions_on_the_same_tissue_are_no_near_duplicates(task):
    source = Synthetic(format="synthetic", images=300, image_size=48)
    assert not found(map(source.image, source.catalogue(task)))


def test_the_shots_of_each_patient_are_joined_where_the_data_have_no_groups(tmp_path):
    study, random = Study(tmp_path), np.random.default_rng(0)
    for patient in range(40):
        look = random.integers(0, 255, (4, 4, 3), np.uint8).repeat(16, 0).repeat(16, 1)
        for number in range(4):
            image = with_noise(Image.fromarray(look), 4 * patient + number)
            study.add(f"{number}-{patient}.png", image, "ab"[patient % 2])
    plan = study.check()
    places = placed(plan)
    assert all(place == places[f"0{name[1:]}"] for name, place in places.items())
    assert len(set(places.values())) == 40
    assert not plan.grouped and told(plan, "have no groups") and told(plan, "160 images in 40")
    plan = study.check({"data.near_duplicates": "keep"})
    assert len(set(placed(plan).values())) == 160 and told(plan, "in training, which flatters")


def test_frames_that_are_numbered_in_order_are_joined_by_video(tmp_path):
    study = Study(tmp_path)
    for number in range(150):
        view = scene(number // 10, 18).resize((64, 64), Image.Resampling.BICUBIC)
        study.add(f"frame{number}.png", Image.blend(view, scene(1000 + number), 0.4))
    assert not found(Image.open(tmp_path / row["image"]) for row in study.rows)
    places = placed(study.check())
    videos = [{places[f"frame{10 * video + n}.png"] for n in range(10)} for video in range(15)]
    assert all(len(video) == 1 for video in videos)
    assert len(set(places.values())) >= 14  # Two videos in a row may look alike by chance.


def test_given_groups_that_share_a_scene_are_joined(tmp_path):
    study = Study(tmp_path)
    for number in range(20):
        image = shot(0, number) if number in (0, 2) else scene(number)
        study.add(f"{number}.png", image, "ab"[number % 2], group=f"p{number // 2}")
    plan = study.check()
    assert Counter(group for *_, group in placed(plan).values()).most_common(2)[0] == ("p0", 4)
    assert plan.grouped and not told(plan, "no groups")


def given_split(folder, twins):
    study = Study(folder, 10, first=100, split="train")
    for seed in range(twins):
        study.add(f"train{seed}.png", shot(seed, 0), "ab"[seed % 2], split="train")
        study.add(f"test{seed}.png", shot(seed, 1), "ab"[seed % 2], split="test")
    return study


def test_the_twins_of_given_test_images_are_left_out_unless_kept(tmp_path):
    study = given_split(tmp_path, 3)
    plan = study.check()
    assert {name for name in placed(plan) if name[0] == "t"} == {f"test{n}.png" for n in range(3)}
    assert told(plan, "held-out one: 3")
    (held,) = plan.client_data.values()
    assert held.deliveries[0].items.keys() == {item.id for item in held.items["train"]}
    assert len(placed(study.check({"data.duplicates": "keep"}))) == 16
    with pytest.raises(InputError, match=r"data.near_duplicates: .*differential privacy"):
        study.check(DP)
    with pytest.raises(InputError, match=r"data.near_duplicates: .*too little is left"):
        given_split(tmp_path, 20).check()


def test_sites_own_data_are_compared_with_each_other(tmp_path):
    north, south = Study(tmp_path / "north"), Study(tmp_path / "south", 40, first=100)
    for seed in range(10):
        north.add(f"n{seed}.png", shot(seed, 0))
        south.add(f"s{seed}.png", shot(seed, 1))
    arrivals = {"arrivals": [{"step": 0, "classes": ["a"]}]}
    places = placed(north.check(sites={"n": arrivals, "s": arrivals | {"data": south.data()}}))
    parts = [{places[n][1] for n in (f"n{s}.png", f"s{s}.png") if n in places} for s in range(10)]
    assert all(len(some) == 1 for some in parts) and 40 < len(places) < 60


def test_a_chain_through_all_the_data_is_cut_into_pieces():
    items = [Item(f"{at:03}", f"{at:03}", ("a",)) for at in range(200)]
    chain = [(one.id, other.id) for one, other in pairwise(items)]
    assert set(Counter(item.group for item in joined(items, [], chain)).values()) == {10}
    assert Counter(item.group for item in joined(items, [], chain[:79]))["000"] == 80
