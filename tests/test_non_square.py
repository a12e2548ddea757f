"""Images that are not square keep their height and width, and their masks stay on them."""

import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from tiny import CLASSIFICATION, SEGMENTATION

import fedcss
from fedcss.data.synthetic import Synthetic
from fedcss.data.view import Example, View
from fedcss.device import seeded
from fedcss.method.weights.augmentation import random_views, view_images, view_labels
from fedcss.replay.gpnn import GPNN
from fedcss.replay.sindiffusion import SinDiffusion
from fedcss.replay.singan import SinGAN
from fedcss.scenario.settings import Data, Training

WIDE = {"data.image_size": [32, 56]}


def test_a_square_is_one_number_however_it_is_written():
    assert Data(format="", image_size=[64, 64]).model_dump()["image_size"] == 64
    assert Data(format="", image_size=[48, 64]).model_dump(mode="json")["image_size"] == [48, 64]


@pytest.mark.parametrize("size", [[64], [64, 64, 3], [8, 64], "64x48", 4096])
def test_check_says_what_a_size_is(tmp_path, size):
    with pytest.raises(fedcss.InputError, match=r"data\.image_size: .*\[height, width\]"):
        fedcss.check(tiny.write(tmp_path, SEGMENTATION), overrides={"data.image_size": size})


def test_a_view_decodes_to_height_and_width():
    source = Synthetic(format="synthetic", images=2, image_size=[40, 72])
    item = source.catalogue("segmentation")[1]
    view = View("", source, (Example(item, item.classes),), item.classes)
    assert source.image(item).size == (72, 40)
    assert np.array_equal(view.images()[0], np.asarray(source.image(item)).transpose(2, 0, 1))
    (mask,) = source.read_masks(item).values()
    assert np.array_equal(view.label_maps(("background", *item.classes))[0], mask)


def test_a_crop_keeps_the_labels_on_their_pixels():
    labels = torch.zeros(8, 40, 72, dtype=torch.uint8)
    labels[:, 4:20, 30:66] = 1
    views = random_views(8, Training(), seeded(0))
    images = view_images(labels[:, None].expand(-1, 3, -1, -1), views)
    assert images.shape == (8, 3, 40, 72)
    assert (images[:, 0].round() != view_labels(labels, views, 1)).float().mean() < 0.002
    assert view_labels(labels, views, 4).shape == (8, 10, 18)


@pytest.mark.parametrize(
    "generator",
    [
        SinGAN(generator="singan", preset="tiny", iterations=1),
        GPNN(generator="gpnn", size=32),
        SinDiffusion(generator="sindiffusion", size=32, width=8, iterations=1, sampling_steps=2),
    ],
    ids=lambda one: one.generator,
)
def test_a_generator_takes_even_a_thin_strip(generator):
    sources = torch.randint(256, (1, 3, 32, 320), generator=seeded(0), dtype=torch.uint8)
    assert generator.generate(sources, [0], 2).samples.shape == (2, 1, 3, 32, 320)


@pytest.mark.parametrize(
    ("base", "changes"),
    [
        (SEGMENTATION, {"evaluation": {"corruptions": "all", "severities": 5}, "data.images": 48}),
        (
            SEGMENTATION,
            {
                "strategy": {"name": "ridge", "features": 64},
                "model.layers": 3,
                "privacy.min_count": 2,
            },
        ),
        (CLASSIFICATION, {"model.layers": 2, "data.images": 240}),
    ],
    ids=["replay", "ridge", "gmm"],
)
def test_a_run_on_wide_images_predicts_and_is_audited(tmp_path, base, changes):
    result = tiny.run(tmp_path, base, WIDE | changes)
    assert result.scenario["data"]["image_size"] == [32, 56]
    fedcss.audit_run(result, references=False, progress=False)
    fedcss.predict(result.path, tiny.picture(tmp_path), tmp_path / "predicted")
    if base is SEGMENTATION:
        assert Image.open(next((tmp_path / "predicted").rglob("tall*.png"))).size == (50, 90)
