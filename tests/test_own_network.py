"""A user's own nn.Module trains in both tasks, and `check` says what is wrong with a faulty one."""

import re
import textwrap
from itertools import product
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from tiny import SEGMENTATION, TRAINED

import fedcss

UNET = Path(__file__).parents[1] / "docs/examples/unet.py"
PYRAMID = """
import torch
from safetensors.torch import load_file
from torch import nn

from fedcss.scenario.options import LocalPath


class Pyramid(nn.Module):
    def __init__(self, stem: LocalPath, width: int = 4):
        super().__init__()
        self.file = stem
        self.register_buffer("mean", torch.full((3, 1, 1), 0.5))
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4)).requires_grad_(False)
        self.body = nn.Sequential(nn.Conv2d(4, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU())

    def load_pretrained(self):
        self.stem[0].load_state_dict(load_file(self.file))

    def forward(self, images):
        fine = self.stem(images - self.mean)
        fine.view(len(fine), -1)  # This fails on a map that is laid out channels-last.
        return [fine, self.body(fine)]
"""


def module(folder, forward, layer="nn.Conv2d(3, 4, 3, padding=1)"):
    source = f"""
    import torch
    from torch import nn

    class Mine(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = {layer}

        def forward(self, images):
            return {forward}
    """
    (folder / "mine.py").write_text(textwrap.dedent(source))
    return {"network": "mine.py"}


def test_an_own_unet_learns_with_a_dice_loss(tmp_path):
    (result,) = fedcss.run(UNET.with_suffix(".yaml"), tmp_path, backend="serial", progress=False)
    scores = result.metrics.query("step == 1 and site == 'all' and metric == 'iou'")
    assert scores.set_index("class").value[["polyp", "ulcer"]].min() > 20


def test_the_manuals_modules_pass_the_check_in_both_tasks(tmp_path):
    page = (UNET.parents[1] / "plugins/networks.md").read_text("utf-8")
    small, probe = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "small.py").write_text(small)
    (tmp_path / "probe.py").write_text(probe)
    save_file(torch.nn.Conv2d(3, 64, 7).state_dict(), tmp_path / "w.safetensors")
    networks = {"name": "small.py", "width": 32}, {"name": "probe.py", "weights": "w.safetensors"}
    for base, network in product((SEGMENTATION, TRAINED), networks):
        (plan,) = fedcss.check(tiny.write(tmp_path, base, model={"network": network}))
        assert plan.scenario.model.network.create()(torch.zeros(1, 3, 32, 32)).shape[1] in (32, 64)


@pytest.mark.parametrize(
    ("base", "strategy", "keys"),
    [
        (SEGMENTATION, "plop", {}),
        (SEGMENTATION, "acs", {"decoder": "segformer", "head_width": 8}),
        (TRAINED, "ucir", {}),
    ],
)
def test_what_a_module_freezes_is_loaded_and_never_sent(tmp_path, base, strategy, keys):
    stem = torch.nn.Conv2d(3, 4, 3).state_dict()
    save_file(stem, tmp_path / "stem.safetensors")
    (tmp_path / "pyramid.py").write_text(PYRAMID)
    model = {"network": {"name": "pyramid.py", "stem": "stem.safetensors", "width": 6}} | keys
    result = tiny.run(tmp_path, base, model=model, strategy={"name": strategy})

    final = tiny.model_of(result)
    assert torch.equal(final["encoder.backbone.stem.0.weight"], stem["weight"])
    assert not final["encoder.backbone.stem.1.running_mean"].any()
    assert final["encoder.backbone.body.1.running_mean"].count_nonzero() == 6
    sent = {n for path in result.path.glob("private/record/*") for n in load_file(path)}
    assert "encoder.backbone.body.0.weight" in sent
    assert not [name for name in sent if ".stem." in name or name.endswith(".mean")]

    bundle = fedcss.export(result, tmp_path / "bundle")
    for name in ("stem.safetensors", "pyramid.py"):
        (tmp_path / name).unlink()
    assert fedcss.predict(bundle, tiny.picture(tmp_path), tmp_path / "out", trust_code=True)


def test_a_later_run_in_the_same_process_loads_a_changed_file_of_weights(tmp_path):
    (tmp_path / "pyramid.py").write_text(PYRAMID)
    model = {"network": {"name": "pyramid.py", "stem": "stem.safetensors"}}
    for name in ("first", "second"):
        save_file(stem := torch.nn.Conv2d(3, 4, 3).state_dict(), tmp_path / "stem.safetensors")
        final = tiny.model_of(tiny.run(tmp_path, TRAINED, model=model, name=name))
        assert torch.equal(final["encoder.backbone.stem.0.weight"], stem["weight"])


@pytest.mark.parametrize(
    ("loading", "cause"),
    [
        ("load_file(self.file)", "fails at line 18 .*FileNotFoundError"),
        ("self.body.requires_grad_(False)", "freezes body.0.bias; do that in the constructor"),
    ],
)
def test_check_loads_a_modules_weights(tmp_path, loading, cause):
    source = PYRAMID.replace("self.stem[0].load_state_dict(load_file(self.file))", loading)
    (tmp_path / "pyramid.py").write_text(source)
    model = {"network": {"name": "pyramid.py", "stem": "absent.safetensors"}}
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(tiny.write(tmp_path, TRAINED, model=model))


def test_layers_that_share_a_weight_still_share_it_after_training(tmp_path):
    layers = "nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU(), nn.Conv2d(3, 3, 1))"
    tied = f"{layers}; self.layer[2].weight = self.layer[0].weight"
    result = tiny.run(tmp_path, TRAINED, model=module(tmp_path, "self.layer(images)", tied))
    first, second = (tiny.model_of(result)[f"encoder.backbone.layer.{at}.weight"] for at in (0, 2))
    assert torch.equal(first, second)


def test_what_forward_writes_to_a_fixed_array_reaches_no_other_site_and_no_model(tmp_path):
    layer = (
        "nn.Conv2d(3, 4, 1); self.seen = nn.Parameter(torch.zeros(1), requires_grad=False); "
        "self.register_buffer('running_peak', torch.zeros(1))"
    )
    writes = "self.seen.add_(images.mean()) + self.running_peak.add_(images.max())"
    model = module(tmp_path, f"self.layer(images) + ({writes} if self.training else 0)", layer)
    final = tiny.model_of(tiny.run(tmp_path, TRAINED, model=model))
    assert final["encoder.backbone.seen"] == final["encoder.backbone.running_peak"] == 0


def test_a_module_that_draws_from_numpy_and_python_repeats(tmp_path):
    noise = "__import__('numpy').random.rand() + __import__('random').random()"
    model = module(tmp_path, f"self.layer(images) * ({noise} if self.training else 1)")
    first, second = (
        tiny.model_of(tiny.run(tmp_path, TRAINED, model=model, name=name)) for name in "ab"
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("base", "forward", "cause"),
    [
        (SEGMENTATION, "self.layer(images).mean((2, 3))", r"returns \(images, 4\), but segm"),
        (SEGMENTATION, "self.layer(images).permute(0, 2, 3, 1)", "put the channels second"),
        (SEGMENTATION, "{'out': self.layer(images)}", "Mine returns dict; return a tensor"),
        (SEGMENTATION, "self.layer(images).argmax(1)", "returns torch.int64"),
        (SEGMENTATION, "self.layer(images)[:, :1]", "one feature, which cannot tell 5 classes"),
        (TRAINED, "nn.functional.dropout(self.layer(images))", "answers differently each time"),
        (TRAINED, "self.layer(images).flatten(2)", r"\(images, 4, 1024\), but classification"),
        (TRAINED, "self.layer(images).mean(0)", "the first axis must be the images"),
        (TRAINED, "self.layer(images[:, :1])", "mine.py fails at line 11 on images of 32 pixels"),
    ],
)
def test_check_refuses_a_module_that_breaks_the_contract(tmp_path, base, forward, cause):
    with pytest.raises(fedcss.InputError, match=f"model.network: .*{cause}"):
        fedcss.check(tiny.write(tmp_path, base, model=module(tmp_path, forward)))


@pytest.mark.parametrize(
    ("layer", "changes", "cause"),
    [
        ("nn.LazyConv2d(4, 1)", {}, "has lazy layers"),
        ("nn.GroupNorm(1, 3)", {"model.adapter": {"rank": 2}}, "no linear layer or convolution"),
        ("nn.BatchNorm2d(3)", {"privacy.dp.epsilon": 8}, "set model.group_norm to all"),
        ("nn.Identity()", {"model.network.depth": 2}, "unknown key 'depth'"),
        ("nn.Identity()", {"model.head_width": 64}, "no decoder follows model.network"),
        ("nn.Identity()", {"strategy.name": "rcil"}, "strategy.twins: .* this network has none"),
    ],
)
def test_check_refuses_settings_that_do_not_suit_a_module(tmp_path, layer, changes, cause):
    module(tmp_path, "self.layer(images)", layer)
    model, strategy = {"network": {"name": "mine.py"}}, {"name": "mib"}
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(tiny.write(tmp_path, SEGMENTATION, model=model, strategy=strategy), changes)


def test_differential_privacy_refuses_a_module_that_remembers_images(tmp_path):
    def check(remembered):
        layer = "nn.Conv2d(3, 4, 1); self.register_buffer('level', torch.zeros(()))"
        forward = f"self.layer(images - (self.level.add_({remembered}) if self.training else 0))"
        scenario = tiny.write(tmp_path, TRAINED, model=module(tmp_path, forward, layer))
        return fedcss.check(scenario, {"privacy.dp.epsilon": 8})

    assert check("1")
    with pytest.raises(fedcss.InputError, match=r"privacy\.dp: .* its images to level"):
        check("images.mean()")
