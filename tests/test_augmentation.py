"""Augmentations move masks with their images, and reach every kind of training."""

import colorsys
import math
from pathlib import Path

import pytest
import tiny
import torch
import torchvision.transforms.v2.functional as TF
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

import fedcss
from fedcss.augmentations.colour import Colour
from fedcss.augmentations.rotation import QuarterTurns, Rotation
from fedcss.augmentations.scale import Scale
from fedcss.augmentations.torchvision_transform import TorchvisionTransform
from fedcss.core.labels import IGNORE
from fedcss.device import global_seed, seeded
from fedcss.experiment.planning.conflicts import cautions
from fedcss.method.weights import augmentation
from fedcss.scenario.settings import Training

DOCS = Path(__file__).parent.parent / "docs"
MOVES = [Rotation(name="", degrees=180), QuarterTurns(name=""), Scale(name="")]
SIZES = st.sampled_from([(64, 64), (48, 96), (80, 48)])
NO_COLOUR = {"name": "", "brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}


def augmented(images, masks, members, seed=0, **keys):
    training = Training(augmentations=members, **keys)
    return augmentation.augment(images, masks, training, seeded(seed))


@pytest.fixture
def uncropped(monkeypatch):
    monkeypatch.setattr(augmentation, "random_views", lambda n, *_: augmentation.whole_views(n))


def blocks(size, seed=0):
    """Four masks of blocks of the classes 0 to 2, and images whose colour says the class."""
    masks = torch.randint(3, (4, size[0] // 16, size[1] // 16), generator=seeded(seed))
    masks = masks.repeat_interleave(16, 1).repeat_interleave(16, 2)
    return 255 * torch.eye(3)[masks].permute(0, 3, 1, 2), masks.byte()


def assert_aligned(images, masks):
    """Padding is black and ignored, and elsewhere the colour is the class's."""
    black = images.amax(1) < 50
    assert (images.argmax(1).where(~black, IGNORE) == masks).float().mean() > 0.98


@given(st.integers(0, 999), SIZES, st.lists(st.sampled_from(MOVES), max_size=3))
def test_masks_move_with_their_images(seed, size, moves):
    images, masks = augmented(*blocks(size, seed), moves, seed, flips="both")
    assert_aligned(images, masks)
    assert torch.equal(images.sum(1) == 0, masks == IGNORE)
    _, sparse = augmented(*blocks(size, seed), moves, seed, flips="both", loss_stride=3)
    if size == (48, 96):
        assert (sparse == masks[:, 1::3, 1::3]).float().mean() > 0.999


def test_a_crop_alone_needs_no_padding():
    _, masks = augmented(*blocks((48, 96)), [], smallest_crop=1)
    assert masks.max() == 2


def test_quarter_turns_are_exact_and_drawn_for_each_image(uncropped):
    image = 255 * torch.rand(1, 3, 8, 8, generator=seeded(0))
    turned, _ = augmented(image.expand(32, -1, -1, -1), None, [QuarterTurns(name="")])
    matches = torch.stack([(turned == image.rot90(k, (2, 3))).flatten(1).all(1) for k in range(4)])
    assert matches.any(0).all() and matches.any(1).all()


@pytest.mark.parametrize("size", [(64, 64), (48, 96)])
@pytest.mark.parametrize("member", MOVES)
def test_a_move_is_torchvisions_affine_map(uncropped, size, member):
    images, masks = blocks(size)
    _, moved = augmented(images, masks, [member])
    for mask, ours, move in zip(masks, moved, member.move(4, size, seeded(0)), strict=True):
        (cosine, _, right), (sine, _, down) = move.tolist()
        angle, factor = math.degrees(math.atan2(sine, cosine)), math.hypot(sine, cosine)
        theirs = TF.affine(mask[None], angle, [right, down], factor, [0], fill=IGNORE)[0]
        assert (ours == theirs).float().mean() > 0.999


def test_angles_and_factors_fill_their_ranges():
    turns = Rotation(name="", degrees=20).move(500, (32, 64), seeded(0))
    assert turns[:, 1, 0].asin().rad2deg().aminmax() == pytest.approx((-20, 20), abs=0.5)
    zooms = Scale(name="", smallest=0.5, largest=2).move(500, (32, 64), seeded(0))
    assert zooms[:, 0, 0].aminmax() == pytest.approx((0.5, 2), abs=0.02)
    slack = (1 - zooms[:, :1, 0]).abs() * torch.tensor([32, 16])
    assert (zooms[..., 2].abs() / slack).amax(0).tolist() == pytest.approx([1, 1], abs=0.02)


@pytest.mark.parametrize(("at", "key"), list(enumerate(["brightness", "contrast", "saturation"])))
def test_colour_is_torchvisions_with_a_factor_for_each_image(at, key):
    images = torch.rand(6, 3, 5, 7, generator=seeded(1))
    factors = 1 + 0.5 * (2 * torch.rand(6, 4, generator=seeded(0))[:, at] - 1)
    ours, _ = Colour(**NO_COLOUR | {key: 0.5}).apply(255 * images, None, seeded(0))
    theirs = torch.stack(list(map(getattr(TF, f"adjust_{key}"), images, factors.tolist())))
    torch.testing.assert_close(ours / 255, theirs, atol=1e-3, rtol=0)


def test_hue_turns_within_its_range_and_keeps_the_luma():
    pink = torch.tensor([160.0, 110, 110])[:, None, None].expand(200, 3, 1, 1)
    turned, _ = Colour(**NO_COLOUR | {"hue": 0.1}).apply(pink, None, seeded(0))
    torch.testing.assert_close(*map(TF.rgb_to_grayscale, (turned, pink)), atol=0.02, rtol=0)
    before, after = (
        torch.complex(*colorsys.rgb_to_yiq(*one.flatten(1).T)[1:]) for one in (pink, turned)
    )
    assert ((after / before).angle() / math.tau).aminmax() == pytest.approx((-0.1, 0.1), abs=0.005)


def test_a_torchvision_transform_draws_for_each_image_and_its_padding_is_ignored(uncropped):
    images, masks = (one[:1].repeat_interleave(4, 0) for one in blocks((48, 96)))
    member = TorchvisionTransform.around(v2.RandomRotation)(name="", degrees=90)
    with global_seed(0):
        images, masks = augmented(images, masks, [member])
    assert_aligned(images, masks)
    assert (masks == IGNORE).any() and len(masks.unique(dim=0)) == 4


SHORT = {"rounds": 1, "updates": 2, "batch_size": 4}
FRAMES = tiny.SEGMENTATION | {
    "data": {"format": "synthetic", "images": 32, "image_size": [32, 48]},
    "sites": {"count": 1, "protocol": "3-1"},
    "strategy": {"name": "sure", "replay": {"generator": "exemplars", "per_class": 2}},
    "training": SHORT,
}
BASES = {
    "frames": FRAMES,
    "frozen": FRAMES | {"training": SHORT | {"encoder_rate_factor": 0, "views": 3}},
    "images": FRAMES
    | {
        "task": "classification",
        "model": tiny.CLASSIFICATION["model"],
        "strategy": {"name": "icarl"},
    },
}
BLUR = {"name": "torchvision.transforms.v2.GaussianBlur", "kernel_size": 3}


@pytest.mark.parametrize("base", BASES)
def test_every_key_changes_the_first_step_that_runs_share(tmp_path, base):
    changes = [{}, {"training.augmentations": ["scale", BLUR]}, {"training.focal_gamma": 2}]
    changes += [] if base == "images" else [{"training.dice_weight": 1}]
    runs = [tiny.run(tmp_path / str(at), BASES[base], keys) for at, keys in enumerate(changes)]
    first_steps = {(run.path / "private/record/0-model.safetensors").read_bytes() for run in runs}
    assert len(first_steps) == len(changes)


def test_a_frozen_encoders_views_repeat_whatever_was_drawn_before(tmp_path, fresh_cache):
    first = tiny.run(tmp_path / "first", BASES["frozen"], {"training.augmentations": [BLUR]})
    fresh_cache()
    torch.rand(1)
    again = tiny.run(tmp_path / "again", BASES["frozen"], {"training.augmentations": [BLUR]})
    assert tiny.outputs(first.path) == tiny.outputs(again.path)


HEAD = (
    "import numpy\nfrom fedcss.augmentations.base import Augmentation\nclass Mine(Augmentation):\n"
)
APPLY = "def apply(self, images, masks, random): return"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("pass", "defines neither apply nor move"),
        (f"{APPLY} images", "must return images and masks"),
        (f"{APPLY} images[..., 1:], masks", r"and not \(float32 \[2, 3, 32, 47\]"),
        (f"{APPLY} images * numpy.random.default_rng().random(), masks", "other results for the"),
        (f"{APPLY} 1 / 0", "fails with ZeroDivisionError"),
        ("def move(self, count, size, random): return [1]", r"float32 \[2, 2, 3\] from move"),
        ("tasks: __import__('typing').ClassVar = ('classification',)", "is not for segmentation"),
    ],
)
def test_check_refuses_an_augmentation_that_cannot_work(tmp_path, body, cause):
    (tmp_path / "mine.py").write_text(f"{HEAD}    {body}\n")
    path = tiny.write(tmp_path, FRAMES, training={"augmentations": ["colour", "mine.py"]})
    with pytest.raises(fedcss.InputError, match=f"training.augmentations.*{cause}"):
        fedcss.check(path)


def test_check_refuses_augmentations_that_a_frozen_encoder_would_never_see(tmp_path):
    keys = {"training.views": 1, "training.augmentations": "colour"}
    with pytest.raises(fedcss.InputError, match="augmentations: changes nothing, as a frozen"):
        fedcss.check(tiny.write(tmp_path, BASES["frozen"]), keys)


@pytest.mark.parametrize(("owner", "warned"), [("F", True), ("batch", False)])
def test_check_warns_of_a_dice_term_that_a_users_objective_passes_by(tmp_path, owner, warned):
    (tmp_path / "mine.py").write_text(
        "from fedcss.method.segmentation.base import SegmentationMethod\n"
        "class Mine(SegmentationMethod):\n"
        f"    def objective(self, batch): return {owner}.cross_entropy(batch.background)\n"
    )
    path = tiny.write(tmp_path, FRAMES, strategy={"name": "mine.py"}, training={"dice_weight": 1})
    (plan,) = fedcss.check(path)
    assert any("dice_weight acts in" in remark for remark in cautions(plan)) == warned


def test_the_manuals_examples(tmp_path):
    page = (DOCS / "plugins/augmentations.md").read_text("utf-8")
    assert (DOCS / "examples/glare.py").read_text("utf-8") in page
    training = yaml.safe_load(page.split("```yaml\n")[-1].partition("```")[0])["training"]
    (plan,) = fedcss.check(tiny.write(tmp_path, FRAMES, training=training))
    assert len(plan.scenario.training.augmentations) == 2
