"""GPUs and memory, on declared or mocked resources."""

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import SEGMENTATION

import fedcss
from fedcss import device
from fedcss.core.memory import at_once
from fedcss.experiment.planning import capacity
from fedcss.models.segmenter import Segmenter
from fedcss.runtime.resources import worker_resources
from fedcss.scenario.settings import Model, Resources

SHORT = SEGMENTATION | {"strategy": {"name": "finetune"}, "training": {"rounds": 1, "updates": 1}}


@given(st.integers(1, 8), st.floats(0.01, 1))
def test_flower_asks_for_no_more_workers_than_fit_on_whole_gpus(gpus, share):
    claim, workers = worker_resources([{"CPU": 999, "GPU": gpus}], Resources(gpus_per_site=share))
    flowers_count = int(gpus / claim["num_gpus"])
    assert workers == gpus * int(1 / share)
    assert flowers_count == workers
    assert claim["num_gpus"] * (workers // gpus) <= 1 + 1e-9


@pytest.fixture
def useless_gpu(monkeypatch):
    for module in (capacity, device):
        monkeypatch.setattr(module, "gpu_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_a_gpu_that_torch_cannot_use_is_refused_if_asked_for(tmp_path, useless_gpu):
    with pytest.raises(fedcss.InputError, match=r"gpus_per_site: nvidia-smi lists a GPU"):
        fedcss.check(tiny.write(tmp_path, SHORT, resources={"gpus_per_site": 0.5}))
    assert device.unused_gpu(Resources(gpus_per_site=0)) is None


def test_a_run_says_that_it_leaves_a_gpu_unused(tmp_path, useless_gpu, capsys):
    fedcss.run(tiny.write(tmp_path, SHORT), tmp_path / "runs", backend="serial")
    assert "nvidia-smi lists a GPU" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.image_size": 2048}, r"training\.batch_size: training on 16 images of 2048 pixels"),
        (
            {"training.batch_size": 10_000, "data.image_size": 256},
            r"needs at least .* GiB, and this machine has 4\.0 GiB",
        ),
    ],
)
def test_check_refuses_a_batch_that_cannot_fit(tmp_path, monkeypatch, changes, cause):
    monkeypatch.setattr(capacity, "memory_bytes", lambda: 4 * 2**30)
    path = tiny.write(tmp_path, SHORT, data={"format": "synthetic", "images": 12, "image_size": 32})
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(path, overrides=changes)


@given(st.integers(32, 2048), st.integers(1, 255))
def test_a_batch_of_scores_is_bounded_by_pixels_times_classes(side, classes):
    images = at_once(8, side, classes)
    assert images == 1 or images * side**2 * classes <= 2**26
    assert images == 8 or side > 512 or classes > 32


def test_large_logits_are_made_one_image_at_a_time():
    model = Model(backbone="test_resnet", pretrained=False, head_width=8)
    network = Segmenter(model, 2048, ["background", "polyp"], load=False).eval()
    features = network.encode(torch.zeros(2, 3, 32, 32))
    assert [len(logits) for logits in network.logits(features, 2048)] == [1, 1]
