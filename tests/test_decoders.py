"""Every decoder fits every kind of encoder, and composes with the methods."""

import pytest
import timm
import tiny
import torch
from safetensors.torch import load_file
from tiny import SEGMENTATION, TRAINED

import fedcss
from fedcss.device import global_seed, seeded, single_precision
from fedcss.models.decoders import DECODERS, LightHead
from fedcss.models.segmenter import Segmenter
from fedcss.scenario.settings import Model

SHORT = {"training.rounds": 1, "training.updates": 1, "data.images": 36}
SHRUNK = {
    "swin_tiny_patch4_window7_224": {"depths": (1, 1, 1, 1), "embed_dim": 12},
    "pvt_v2_b0": {"depths": (1, 1, 1, 1), "embed_dims": (8, 8, 10, 16)},
    "densenet121": {"block_config": (1, 1, 1, 1), "growth_rate": 4},
    "deit_tiny_distilled_patch16_224": {"depth": 2, "embed_dim": 12},
    "eva02_tiny_patch14_224": {"depth": 1, "embed_dim": 24},
}
FAMILIES = (
    *("test_resnet", "test_convnext", "test_efficientnet", "test_byobnet", "test_nfnet"),
    *("test_vit", *SHRUNK),
)


@pytest.fixture(autouse=True)
def shrunk(monkeypatch):
    tiny.shrink_timm(monkeypatch, SHRUNK)


def random_model(backbone, **keys):
    return {"backbone": backbone, "pretrained": False, "head_width": 8} | keys


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit", "densenet121", "pvt_v2_b0"])
def test_a_decoder_trains_and_decodes_what_a_frozen_encoder_keeps(backbone, decoder):
    images = torch.randint(256, (2, 3, 37, 70), generator=seeded(0), dtype=torch.uint8)
    with global_seed(0), single_precision():
        model = Model(**random_model(backbone, decoder=decoder))
        network = Segmenter(model, (37, 70), ["background", "a"], load=True)
        for row in network.classifier.values():
            torch.nn.init.normal_(row)
        network(images).logits((37, 70)).square().mean().backward()
        assert all(array.grad is not None for array in network.head.parameters())
        assert any(a.grad is not None and a.grad.any() for a in network.encoder.parameters())
        (logits,) = network.eval().logits(network.encode(images), (37, 70))
        assert logits.shape == (2, 2, 37, 70)
        torch.testing.assert_close(logits, network(images).logits((37, 70)))


def test_a_pyramid_hands_its_decoder_the_very_maps_of_the_encoder():
    model = Model(**random_model("test_efficientnet", decoder="unet"))
    network, seen = Segmenter(model, (64, 96), [], load=True), []
    network.head.decoder.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0][1:]))
    maps = network.encoder(255 * torch.rand(2, 3, 64, 96, generator=seeded(0)))
    assert network.head(network.gather(maps)).shape[2:] == (64, 96)
    assert len(maps) == 5
    torch.testing.assert_close(seen, maps, atol=0, rtol=0)


def test_the_default_decoder_follows_the_encoder():
    def head(backbone):
        return Segmenter(Model(**random_model(backbone)), 32, [], load=False).head

    assert isinstance(head("eva02_tiny_patch14_224"), LightHead)
    assert type(head("test_convnext").decoder).__name__ == "FPNDecoder"
    resnets = timm.list_models(module="resnet")
    assert {Model(backbone=name).known_decoder for name in resnets} == {"deeplabv3"}


@pytest.mark.parametrize("base", [SEGMENTATION, TRAINED], ids=["segmentation", "classification"])
@pytest.mark.parametrize("backbone", FAMILIES)
def test_a_family_trains_exports_and_predicts(tmp_path, base, backbone):
    model = {"backbone": backbone, "pretrained": False}
    model |= {"head_width": 8} if base is SEGMENTATION else {}
    result = tiny.run(
        tmp_path, base, SHORT, model=model, strategy={"name": "finetune"}, sites={"count": 1}
    )
    bundle = fedcss.export(result, tmp_path / "bundle")
    table = fedcss.predict(bundle, tiny.picture(tmp_path), tmp_path / "predicted").read_text()
    assert "tall.png" in table and "nan" not in table.lower().split(",")


@pytest.mark.parametrize(
    ("decoder", "changes"),
    [
        ("unet", {}),
        ("fpn", {"strategy": {"name": "ilt"}, "training.encoder_rate_factor": 0}),
        ("deeplabv3", {"strategy": {"name": "rcil"}, "model.adapter": {"rank": 2}}),
        (
            "segformer",
            {"strategy": {"name": "mib"}, "model.group_norm": "all", "privacy.dp.epsilon": 8},
        ),
    ],
)
def test_a_decoder_composes_with_methods_and_defences(tmp_path, decoder, changes):
    model = random_model("test_efficientnet", decoder=decoder)
    result = tiny.run(tmp_path, SEGMENTATION, SHORT | changes, model=model)
    first = load_file(result.path / "private/record/0-model.safetensors")
    final = tiny.model_of(result)
    moved = {n.partition(".")[0] for n in first if not torch.equal(first[n], final[n])}
    assert ("encoder" in moved) == (decoder != "fpn") and "head" in moved


def test_check_refuses_a_backbone_without_feature_maps(tmp_path, monkeypatch):
    monkeypatch.delattr(timm.models.ConvNeXt, "forward_intermediates")
    with pytest.raises(fedcss.InputError, match="timm gives no feature maps of test_convnext"):
        fedcss.check(tiny.write(tmp_path, SEGMENTATION, model=random_model("test_convnext")))


@pytest.mark.parametrize(
    ("model", "changes", "cause"),
    [
        ({"backbone": "halonet26t"}, {}, "fails here on images of 32 pixels.*data.image_size, 256"),
        ({"backbone": "pvt_v2_b0", "layers": 2}, {}, "model.layers: is for the decoder light"),
        ({"backbone": "test_vit", "decoder": "unet"}, {"model.output_stride": 8}, "deeplabv3"),
        (
            {"backbone": "densenet121", "decoder": "deeplabv3", "output_stride": 8},
            {},
            "timm cannot dilate densenet121",
        ),
        ({"backbone": "test_convnext"}, {"strategy.name": "rcil"}, "this network has none"),
    ],
)
def test_check_refuses_a_network_that_cannot_work(tmp_path, model, changes, cause):
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(tiny.write(tmp_path, SEGMENTATION, model=random_model(**model)), changes)
