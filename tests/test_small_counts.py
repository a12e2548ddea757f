"""No released number rests on one or two images, and min_count counts groups."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
import vectors
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import fedcss
from fedcss.core.payloads import added, by_class
from fedcss.device import seeded
from fedcss.method.statistics.base import moments_kind
from fedcss.method.statistics.client import releasable_moments
from fedcss.scenario.settings import Privacy
from fedcss.stats import mixtures
from fedcss.stats.moments import discriminant, ridge, symmetric
from fedcss.strategies.ridge.patch_sums import FrameCounts, PatchSums


def unit(rows):
    return F.normalize(torch.from_numpy(rows).float()).double()


def test_federated_em_finds_a_subgroup_that_is_small_at_every_site(tmp_path):
    held = {(f"s{n}", "a"): vectors.cloud(n, 13) for n in range(6)}
    for rows in held.values():
        rows[:2, 0] += 4  # The subgroup: two of a site's images.
        rows[2:, 1] = 0  # A feature that is rare at each site, and not in all.
    strategy = {"name": "gmm", "em_rounds": 3, "learn_weights": True}
    result = tiny.run(tmp_path, vectors.scenario(tmp_path, held, strategy=strategy))
    features = unit(np.concatenate(list(held.values())))
    central = mixtures.fit_mixtures(
        features, 2, 0.002 / 6, learn_weights=True, iterations=3, tolerance=0
    )
    fitted, dense = by_class(tiny.model_of(result))["class:a"], [0, 2, 3, 4, 5]
    for name in ("means", "stds"):
        ours, theirs = fitted[name][0].double(), getattr(central, name)
        torch.testing.assert_close(ours[:, dense], theirs[:, dense], rtol=0, atol=1e-5)
    assert fitted["means"][0, 1, 1] > 0.1
    sent = result.messages.query("receiver == 'server'")
    assert set(sent.kind) == {"layout", "secure aggregation", "evaluation"}


@pytest.mark.parametrize("sites", [1, 2])
def test_the_totals_of_federated_em_isolate_no_outlier(tmp_path, sites):
    held = {(f"s{n}", "a"): vectors.cloud(n, 20) * 0.1 + 1 for n in range(sites)}
    for rows in held.values():
        rows[:, 1] = 0
    held["s0", "a"][0, :2] = 30, 1  # An outlier, and the only value of a feature.
    strategy = {"name": "gmm", "em_rounds": 4, "learn_weights": True}
    result = tiny.run(tmp_path, vectors.scenario(tmp_path, held, strategy=strategy))
    paths = list(result.path.glob("private/record/0-*-*"))
    assert len(paths) == 5
    for sums in (by_class(load_file(path))["class:a"] for path in paths):
        assert not sums["sums"][..., 1].any()
        assert ((sums["counts"] >= 2.99) | (sums["sums"] == 0)).all()
        whole = unit(np.concatenate(list(held.values())))[:, 0].sum()
        assert sums["sums"][..., 0].sum() == pytest.approx(whole)  # No remainder is left over.


def test_em_rounds_has_a_limit(tmp_path):
    with pytest.raises(fedcss.InputError, match="em_rounds"):
        fedcss.check(tiny.write(tmp_path, tiny.CLASSIFICATION), {"strategy.em_rounds": 10**6})


@pytest.mark.parametrize("name", ["lda", "ridge"])
def test_no_product_of_two_features_rests_on_two_images(tmp_path, name):
    rows = vectors.cloud(0, 12, 4)
    rows[7:, 0], rows[:5, 1], rows[2:, 2] = 0, 0, 0
    base = vectors.scenario(tmp_path, {("x", "a"): rows}, strategy={"name": name})
    sent = by_class(tiny.model_of(tiny.run(tmp_path, base)))["class:a"]
    enough = torch.from_numpy((rows.T != 0).astype(int) @ (rows != 0) >= 3)
    assert not enough[0, 1] and enough[0, 0] and enough[1, 1]
    expected = unit(rows).T @ unit(rows) * enough
    torch.testing.assert_close(symmetric(sent["products"]), expected.float())
    assert (sent["sums"] != 0).equal(enough.diagonal())


@pytest.mark.parametrize(
    "head", [partial(discriminant, shrinkage=0.25, correction=2), partial(ridge, penalty=0.03)]
)
def test_blanked_products_do_not_spoil_a_classifier_of_sparse_features(head):
    random = seeded(0)
    mixing, centres = torch.randn(16, 128, generator=random) / 4, torch.eye(16)[:3] * 2

    def draw(centre, images):
        latent = centre + torch.randn(images, 16, generator=random)
        return F.normalize(
            (latent @ mixing + 0.3 * torch.randn(images, 128, generator=random) - 1).relu()
        )

    def accuracy(min_count):
        settings = SimpleNamespace(privacy=Privacy(min_count=min_count))
        summarise = partial(releasable_moments, kind=moments_kind("products"), settings=settings)
        sums = [added(summarise(x, torch.ones(25)) for x in one.split(25)) for one in train]
        guesses = head(sums, balance=0.5)(torch.cat(test)).argmax(1)
        return (guesses == torch.arange(3).repeat_interleave(300)).float().mean()

    train, test = ([draw(centre, images) for centre in centres] for images in (75, 300))
    assert accuracy(10) > accuracy(1) - 0.03 > 0.6


@given(st.integers(0, 999), st.sampled_from([0.1, 0.3, 0.6]), st.sampled_from([0, 0.4]))
def test_no_sum_of_patches_nor_the_background_rests_on_one_or_two_frames(seed, density, old):
    """A number rests on the frames that change it when their features are doubled."""
    random, frames, width = seeded(seed), 9, 6
    features = (torch.rand(frames, 1, 3, width, generator=random) < density).float()
    labels = torch.stack([torch.randperm(3, generator=random) for _ in range(frames)])[:, None]
    fresh = torch.rand(frames, generator=random) >= old
    members = {"all": fresh[:, None, None].expand(-1, 1, 3), "a": labels == 1, "b": labels == 2}

    def released(scales):
        sums, scaled = PatchSums(width, 3), features * scales[:, None, None, None]
        for part in torch.arange(frames).split(5):
            chunk = {name: inside[part] for name, inside in members.items()}
            sums.add(scaled[part], torch.full((len(part),), 3.0), chunk, fresh[part])
        totals = sums.totals(list(members), ["all", "a"])
        assert not any(array.any() for array in totals["b"].values())
        lesion, whole = (
            torch.cat([totals[c]["products"], totals[c]["sums"]]) for c in ("a", "all")
        )
        return torch.stack([lesion, whole, whole - lesion])

    plain = released(torch.ones(frames))
    behind = sum((released(1 + one) - plain).abs() > 0.1 for one in torch.eye(frames))
    assert ((behind == 0) | (behind >= 3)).all()
    if not old:
        values = features[members["a"]]
        products = values.T @ values
        assert symmetric(plain[0, :-width]).float().equal(products * (products >= 3))


@pytest.mark.parametrize("dp", [None, {"epsilon": 30, "unit": "image"}, {"epsilon": 30}], ids=str)
def test_one_patients_forty_images_are_withheld(tmp_path, dp):
    held = {("x", "a"): vectors.cloud(0, 40), ("x", "b"): vectors.cloud(1, 40)}
    base = vectors.scenario(tmp_path, held, groups={("x", "b"): [0] * 40}, privacy={"dp": dp})
    result = tiny.run(tmp_path, base)
    assert set(tiny.model_of(result)) == {"class:a/counts", "class:a/sums"}
    assert [row["part"] for row in result.rows("withheld")] == ["b"]
    assert result.rows("releases")[0]["counted"] == ("noisy groups" if dp else "groups")


@given(st.integers(0, 999))
def test_one_frame_moves_the_counts_of_groups_by_at_most_one(seed):
    random = seeded(seed)
    shown = torch.rand(4, 9, 1, 1, generator=random) < 0.5
    groups = torch.randint(4, (9,), generator=random).tolist()

    def counted(start):
        counts = FrameCounts("abcd", bounded=True)
        members = dict(zip("abcd", shown[:, start:], strict=True))
        counts.add(groups[start:], torch.ones(9 - start).double(), members)
        return np.array(list(counts.groups().values()))

    assert np.linalg.norm(counted(0) - counted(1)) <= 1 + 1e-9
    assert (counted(0) <= len(set(groups))).all()


def test_icarl_sends_no_sum_that_differs_from_an_earlier_one_by_an_image_or_two(tmp_path):
    steps = [["nevus", "melanoma", "keratosis"], ["angioma"]]
    arrivals = [{"step": step, "classes": classes} for step, classes in enumerate(steps)]
    result = tiny.run(
        tmp_path,
        tiny.CLASSIFICATION,
        data={"format": "synthetic", "images": 150, "image_size": 32},
        sites={"x": {"arrivals": arrivals}},
        strategy={"name": "icarl", "classifier": "nearest_mean", "memory": 20},
        training={"rounds": 1, "updates": 1, "encoder_rate_factor": 0},
        privacy={"min_count": 3},
    )
    first, second = map(load_file, sorted(result.path.glob("private/record/*-exemplar_sums.*")))
    assert len(first) == 3 and list(second) == ["class:angioma/sums"]
