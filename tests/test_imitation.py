"""The other generators, the corruptions, and the ablation of MB-PR."""

from typing import get_args

import numpy as np
import pytest
import tiny
import torch
from skimage import color

import fedcss
from fedcss.data.corruptions import CORRUPTIONS, _glass, _in_hsv, corrupt
from fedcss.data.synthetic import Synthetic
from fedcss.method.segmentation.client import SegmentationClient
from fedcss.replay.gpnn import GPNN
from fedcss.replay.sindiffusion import SinDiffusion
from fedcss.scenario.settings import Corruption


def frames(count, size):
    source = Synthetic(format="synthetic", images=2 * count, image_size=size)
    return np.stack([source.image(item) for item in source.catalogue("segmentation")[::2]])


@pytest.mark.parametrize(
    "generator",
    [
        GPNN(generator="gpnn", coarsest=14),
        SinDiffusion(
            generator="sindiffusion",
            width=8,
            iterations=60,
            batch_size=2,
            learning_rate=0.005,
            start=0.1,
            sampling_steps=8,
        ),
    ],
    ids=lambda generator: generator.generator,
)
def test_samples_vary_but_resemble_their_own_source(generator):
    sources = torch.from_numpy(frames(2, 32)).permute(0, 3, 1, 2)
    samples, _ = generator.generate(sources, [1, 2], 2)
    assert samples.shape == (2, 2, 3, 32, 32) and not samples[0].equal(samples[1])
    distances = torch.cdist(samples.flatten(2).float(), sources.flatten(1).float())
    assert distances.argmin(2).tolist() == [[0, 1]] * 2


def test_pooled_replay_is_missing_from_some_batches_and_mb_pr_from_none(
    tmp_path, monkeypatch, fresh_cache
):
    """It cuts training short, so its step 0 must not reach the cache that other tests share."""
    shares, fit = [], SegmentationClient.fit

    def watch(site, network, loss_of, batches, *rest):
        if (site.context.site, site.context.step.index) == ("south", 1):
            shares.append({int((batch >= len(site.context.view)).sum()) for batch in batches})
        fit(site, network, loss_of, batches[:1], *rest)

    monkeypatch.setattr(SegmentationClient, "fit", watch)
    for mixing in ("batch", "pooled"):
        keys = {
            "strategy.replay": {"generator": "exemplars", "per_class": 2, "mixing": mixing},
            "training.later": {"rounds": 1, "updates": 20},
        }
        tiny.run(tmp_path, tiny.SEGMENTATION, keys)
    assert shares[0] == {1} and 0 in shares[1] and len(shares[1]) > 1


def test_disjoint_labelling_holds_back_frames_with_a_future_class(tmp_path):
    path = tiny.write(tmp_path, tiny.SEGMENTATION, sites={"count": 1, "protocol": "2-1"})
    shown = {}
    for labelling in ("overlapped", "disjoint"):
        (plan,) = fedcss.check(path, {"labelling": labelling})
        shown[labelling] = [
            {c for one in plan.arriving("site-1", s).examples for c in one.item.classes}
            <= set(s.classes)
            for s in plan.steps
        ]
    assert shown == {"overlapped": [False, False, True], "disjoint": [True] * 3}


@pytest.mark.parametrize(("channel", "gain", "shift"), [(2, 1, 0.3), (1, 0.1, 0), (1, 20, 0.2)])
def test_brightness_and_saturation_change_as_in_hsv(channel, gain, shift):
    pixels = np.random.default_rng(0).integers(4, size=(32, 32, 3)) / 3  # Black and greys too.
    hsv = color.rgb2hsv(pixels)
    hsv[..., channel] = (hsv[..., channel] * gain + shift).clip(0, 1)
    np.testing.assert_allclose(_in_hsv(pixels, channel, gain, shift), color.hsv2rgb(hsv), atol=1e-9)


def test_the_scenario_offers_all_18_corruptions():
    assert set(get_args(Corruption)) == set(CORRUPTIONS) and len(CORRUPTIONS) == 18


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corruption_is_seeded_and_grows_with_its_severity(name):
    (image,) = frames(1, 96)
    changed = [corrupt(image, name, severity, seed=1) for severity in range(1, 6)]
    damage = [np.abs(one.astype(int) - image).mean() for one in changed]
    assert np.array_equal(changed[2], corrupt(image, name, 3, seed=1))
    assert changed[0].shape == image.shape and damage[1] > 0 and damage[0] < damage[4]


def test_glass_blur_equals_the_pixel_by_pixel_sweep():
    pixels, (down, across) = (
        np.random.default_rng(1).random((12, 14, 3)),
        np.random.default_rng(0).integers(-2, 2, (2, 8, 10)),
    )
    expected = pixels.copy()
    for row in range(10, 2, -1):
        for column in range(12, 2, -1):
            expected[row, column] = expected[
                row + down[row - 3, column - 3], column + across[row - 3, column - 3]
            ]
    np.testing.assert_array_equal(_glass(pixels, np.random.default_rng(0), 0, 2, 1), expected)
