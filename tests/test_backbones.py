"""Whatever backbone or weights file `check` accepts works, and it says why it refuses the rest."""

import argparse

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import save
from tiny import CLASSIFICATION, SEGMENTATION, TRAINED

import fedcss
from fedcss.device import seeded, single_precision
from fedcss.models.backbones import create_backbone
from fedcss.models.extractors import Extractor, PatchExtractor
from fedcss.scenario.settings import Data, Model, Settings
from fedcss.scenario.timeline import Step
from fedcss.strategies.finetune import FinetuneClassifier

IMAGES = torch.randint(256, (2, 3, 64, 64), generator=seeded(0), dtype=torch.uint8)
SHRUNK = {
    "swin_tiny_patch4_window7_224": {"depths": (2, 1), "embed_dim": 12},
    "swinv2_tiny_window8_256": {"depths": (2, 1), "embed_dim": 12},
    "vit_small_patch16_dinov3": {"depth": 1},
    "eva02_tiny_patch14_224": {"depth": 1},
    "beit_base_patch16_224": {"depth": 1, "embed_dim": 24},
    "coat_lite_tiny": {"serial_depths": (1, 1, 1, 1)},  # It uses some layers twice.
    "fastvit_t8": {"layers": (1, 1, 1, 1)},  # Its stem has a strided 1x1 convolution.
}


@pytest.fixture
def shrunk(monkeypatch):
    """The real families, with fewer and narrower layers."""
    tiny.shrink_timm(monkeypatch, SHRUNK)


def random_model(name, **keys):
    return Model(backbone=name, pretrained=False, **keys)


@pytest.mark.parametrize("name", SHRUNK)
def test_a_network_made_from_stored_weights_is_the_original_and_trains(name, shrunk):
    settings = Settings.model_construct(
        model=random_model(name), data=Data(format="", image_size=64)
    )
    method, step = FinetuneClassifier(name="finetune"), Step(0, (), ("a", "b"))
    weights = method.server(settings).grow({}, step)
    original = method.build(settings, step.classes, load=False).eval()
    original.load_state_dict(weights)
    network = method.with_weights(settings, weights, step.classes)
    with single_precision():
        torch.testing.assert_close(network(IMAGES), original(IMAGES), atol=1e-4, rtol=1e-4)
        network.train()(IMAGES).logits.sum().backward()
    trained = network.trained()
    assert trained.keys() == {name for name in weights if "normalise" not in name} - {
        name for name in weights if name.endswith("num_batches_tracked")
    }
    for arrays in (weights, trained):
        assert save({name: array.contiguous() for name, array in arrays.items()})


def test_a_network_that_drops_paths_at_random_repeats(tmp_path, shrunk, fresh_cache):
    model = {"backbone": "swin_tiny_patch4_window7_224", "pretrained": False}
    first = tiny.run(tmp_path / "first", TRAINED, {"training.batch_size": 16}, model=model)
    fresh_cache()
    second = tiny.run(tmp_path / "second", TRAINED, {"training.batch_size": 16}, model=model)
    assert tiny.outputs(first.path) == tiny.outputs(second.path)


@pytest.mark.parametrize(
    ("base", "model", "cause"),
    [
        (SEGMENTATION, {"backbone": "unet"}, "unknown timm model 'unet'"),
        (CLASSIFICATION, {"backbone": "unet"}, "unknown timm model 'unet'"),
        (CLASSIFICATION, {"backbone": "weights.h5"}, r"ends in one of \.safetensors"),
        (TRAINED, {"backbone": "inception_v3"}, "fails here on images of 32 pixels.*299"),
        (
            CLASSIFICATION,
            {"backbone": "resmlp_12_224", "pretrained": True},
            "cannot adapt the weights.*set it to 224",
        ),
    ],
)
def test_check_refuses_a_backbone_that_cannot_work(tmp_path, base, model, cause):
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(tiny.write(tmp_path, base, model={"pretrained": False} | model))


def test_a_transformer_sees_the_pixels_beyond_its_last_whole_patch():
    extractor, images = Extractor(random_model("test_vit"), 44).eval(), IMAGES[..., :44, :44]
    edged = images.clone()
    edged[..., 36:, :] = 0
    assert not torch.equal(extractor(images), extractor(edged))


@pytest.mark.parametrize(("name", "seen"), [("test_vit", 32), ("test_convnext", 64)])
def test_the_grid_of_patches_covers_the_whole_image(name, seen):
    extractor, images = PatchExtractor(random_model(name), 44).eval(), IMAGES[..., :44, :44]
    resized = torch.nn.functional.interpolate(images.float(), seen, mode="bilinear")
    with single_precision():
        torch.testing.assert_close(extractor(images), extractor(resized), atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def weights():
    torch.manual_seed(0)
    return dict(create_backbone(random_model("test_resnet"), 32, load=False).state_dict())


def under(prefix, weights):
    return {prefix + name: array for name, array in weights.items()}


def doubled(weights):
    return {name: 2 * array for name, array in weights.items()}


class Touches:
    """Unpickling it in the usual way makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return np.savetxt, (str(self.path), [1])


WRAPPED = {
    "plain.pth": lambda w: w | {"fc.bias": torch.zeros(7)},
    "parallel.pth": lambda w: {"state_dict": under("module.", w), "args": argparse.Namespace(a=1)},
    "tutorial.pt": lambda w: {"model_state_dict": w, "optimizer": {0: torch.ones(2)}, "epoch": 9},
    "best.pth.tar": lambda w: {"state_dict": w, "best": np.float64(0.8), "curve": np.ones(3)},
    "lightning.ckpt": lambda w: {"state_dict": under("model.", w) | {"loss.w": torch.ones(2)}},
    "moco.pth": lambda w: {"state_dict": under("module.encoder_q.", w)},
    "compiled.bin": lambda w: under("_orig_mod.", w),
    "averaged.pth": lambda w: {"state_dict": doubled(w), "state_dict_ema": w},
}


@pytest.mark.parametrize("name", WRAPPED)
def test_a_wrapped_checkpoint_loads_as_a_plain_one(tmp_path, weights, name):
    torch.save(WRAPPED[name](weights), tmp_path / name)
    model = Model(backbone=str(tmp_path / name), architecture="test_resnet")
    torch.testing.assert_close(dict(create_backbone(model, 32, load=True).state_dict()), weights)


def test_no_code_in_a_checkpoint_runs(tmp_path, weights):
    torch.save({"state_dict": weights, "note": Touches(tmp_path / "ran")}, tmp_path / "w.pth")
    model = Model(backbone=str(tmp_path / "w.pth"), architecture="test_resnet")
    torch.testing.assert_close(dict(create_backbone(model, 32, load=True).state_dict()), weights)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda w: under("q.", w) | under("k.", doubled(w)), "under 'q.' and 'k.'"),
        (lambda w: {"net": dict(list(w.items())[1:])}, "under 'net.', 1 arrays are missing"),
        (lambda w: w | {"layer4.7.conv1.weight": torch.ones(1)}, "left over, such as layer4.7"),
        (lambda w: w | {"bn1.bias": torch.ones(1)}, r"bn1.bias is \[1\]"),
        (lambda w: w | {"bn1.bias": w["bn1.bias"] * torch.nan}, "not a number"),
        (lambda w: torch.nn.Linear(2, 2), "without running its code.*Linear"),
        (lambda w: "text", "damaged, or not a .pth file"),
    ],
)
def test_check_says_why_a_checkpoint_does_not_load(tmp_path, weights, content, cause):
    torch.save(content(weights), tmp_path / "w.pth")
    model = {"backbone": "w.pth", "architecture": "test_resnet"}
    with pytest.raises(fedcss.InputError, match=cause) as raised:
        fedcss.check(tiny.write(tmp_path, CLASSIFICATION, model=model))
    assert "weights_only" not in str(raised.value)
