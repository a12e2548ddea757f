"""With an adapter, only it and the head train, travel and are stored more than once."""

import csv

import pytest
import timm
import tiny
import torch
from safetensors.torch import load_file, save_file
from tiny import CLASSIFICATION, SEGMENTATION, TRAINED
from torch import nn

import fedcss
from fedcss.device import seeded, single_precision
from fedcss.models.classifier import Classifier
from fedcss.models.lora import add_lora
from fedcss.scenario.settings import Adapter, Model

IMAGES = torch.randint(256, (2, 3, 32, 32), generator=seeded(0), dtype=torch.uint8)


def adapted(network):
    return {n.partition(".parametrizations")[0] for n in network.state_dict() if n.endswith(".up")}


@pytest.mark.parametrize(
    ("base", "backbone"), [(SEGMENTATION, "test_vit"), (TRAINED, "test_efficientnet")]
)
def test_only_the_adapter_and_the_head_change_and_travel(tmp_path, base, backbone):
    options = {"img_size": 32} if backbone == "test_vit" else {}
    pretrained = timm.create_model(backbone, num_classes=0, **options).state_dict()
    save_file(pretrained, file := tmp_path / "pretrained.safetensors")
    model = {"backbone": str(file), "architecture": backbone, "adapter": {"rank": 2}}
    result = tiny.run(tmp_path, base, model=model)

    final = tiny.model_of(result)
    for name, array in pretrained.items():
        stored = f"encoder.backbone.{name}"
        under_adapter = stored.replace(".weight", ".parametrizations.weight.original")
        assert torch.equal(final.get(stored, final.get(under_adapter)), array), name
    ups = [array for name, array in final.items() if name.endswith(".up")]
    assert ups and all(array.any() for array in ups)

    def travels(name):
        return not name.startswith("encoder.backbone.") or name.endswith((".up", ".down"))

    with (result.path / "messages.csv").open() as table:
        sizes = [int(row["bytes"]) for row in csv.DictReader(table) if row["kind"] == "weights"]
    assert max(sizes) == sum(array.nbytes for name, array in final.items() if travels(name))
    for path in (result.path / "private").rglob("*.safetensors"):
        assert all(map(travels, load_file(path))), path

    file.unlink()  # The saved model is whole.
    bundle = fedcss.export(result, tmp_path / "bundle")
    tables = [
        fedcss.predict(one, tiny.picture(tmp_path), tmp_path / f"from-{at}").read_text()
        for at, one in enumerate((result, bundle))
    ]
    assert tables[0] == tables[1]


def test_an_adapter_starts_as_the_network_and_adds_its_scaled_product():
    layer = nn.Linear(6, 4)
    weight, inputs = layer.weight.detach().clone(), torch.randn(3, 6, generator=seeded(0))
    before = layer(inputs)
    add_lora(nn.Sequential(layer), Adapter(rank=2, alpha=6))
    assert torch.equal(layer(inputs), before)
    change = layer.parametrizations.weight[0]
    nn.init.ones_(change.up)
    expected = inputs @ (weight + 3 * change.up @ change.down).T + layer.bias
    torch.testing.assert_close(layer(inputs), expected)


def test_attention_that_reads_its_weights_directly_is_adapted():
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0)
    add_lora(block, Adapter(rank=2))
    assert adapted(block) == {"self_attn", "self_attn.out_proj"}
    block(torch.randn(5, 1, 8, generator=seeded(0)))[..., 0].sum().backward()
    assert all(a.grad.any() for name, a in block.named_parameters() if name.endswith(".up"))


def test_named_layers_are_adapted_and_batchnorm_keeps_its_statistics():
    adapter = Adapter(layers=["layer4.*.conv1"])
    model = Model(backbone="test_resnet", pretrained=False, adapter=adapter)
    network = Classifier(model, 32, ["a"], load=True)
    assert adapted(network) == {"encoder.backbone.layer4.0.conv1"}
    before = {name: array.clone() for name, array in network.fixed().items()}
    with single_precision():
        network.train()(IMAGES)
    torch.testing.assert_close(network.fixed(), before, atol=0, rtol=0)
    assert len(network.trained()) == 3


def test_privacy_needs_no_group_norm_under_an_adapter(tmp_path):
    model = {"backbone": "test_efficientnet", "pretrained": False, "adapter": {"rank": 2}}
    privacy = {"dp": {"noise_multiplier": 1}}
    result = tiny.run(tmp_path, TRAINED, model=model, privacy=privacy)
    final = tiny.model_of(result)
    assert all((array == 1).all() for name, array in final.items() if "running_var" in name)
    assert all(array.any() for name, array in final.items() if name.endswith(".up"))


@pytest.mark.parametrize(
    ("base", "changes", "cause"),
    [
        (
            TRAINED,
            {"model.adapter": {"layers": "qkv"}},
            "'qkv' names no .*layer4...conv1",
        ),
        (TRAINED, {"training.encoder_rate_factor": 0}, "would freeze model.adapter"),
        (CLASSIFICATION, {}, "model.adapter: changes nothing, as gmm trains no network"),
    ],
)
def test_check_refuses_an_adapter_that_cannot_learn(tmp_path, base, changes, cause):
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(tiny.write(tmp_path, base), {"model.adapter": "lora"} | changes)
