import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from fedcss import InputError
from fedcss.aggregators.base import Update
from fedcss.aggregators.fedavg import FedAvg
from fedcss.core.labels import IGNORE
from fedcss.device import seeded
from fedcss.losses.cross_entropy import cross_entropy_map
from fedcss.losses.pseudo_labels import confident_labels
from fedcss.losses.san_ce import self_adaptive_noise
from fedcss.method.weights import augmentation
from fedcss.models.backbones import create_backbone
from fedcss.models.encoders import build_encoder
from fedcss.models.segmenter import enlarge
from fedcss.replay.endocss import select_sources
from fedcss.replay.mbpr import draw_batches
from fedcss.replay.singan import SinGAN
from fedcss.scenario.settings import Data, Model, Settings, Training
from fedcss.scenario.timeline import Step
from fedcss.strategies.mib import MiB
from fedcss.strategies.plop.labels import relabel_background
from fedcss.strategies.plop.pod import local_pod

RESNET = Model(backbone="test_resnet", pretrained=False, head_width=8)
TRANSFORMER = Model(backbone="test_vit", pretrained=False, head_width=8)


def test_a_class_that_counts_as_background_is_not_pushed_down():
    logits = torch.zeros(1, 3, 2, 2, requires_grad=True)
    labels = torch.tensor([[[0, 0], [0, IGNORE]]])
    cross_entropy_map(logits, labels, torch.tensor([[True, False, True]])).mean().backward()
    assert (logits.grad[0, 1, 0] > 0).all()
    assert (logits.grad[0, 2, 0] < 0).all()
    assert (logits.grad[0, :, 1, 1] == 0).all()


@given(*[st.integers(1, 9)] * 2, *[st.integers(1, 30)] * 2)
def test_enlarging_is_bilinear_interpolation(height, width, rows, columns):
    maps = torch.randn(2, 3, height, width, generator=seeded(0))
    expected = torch.nn.functional.interpolate(maps, (rows, columns), mode="bilinear")
    torch.testing.assert_close(enlarge(maps, (rows, columns)), expected)


@given(st.lists(st.booleans(), min_size=3, max_size=3), st.floats(0, 1))
def test_scepticism_mixes_in_the_plain_cross_entropy(others, scepticism):
    logits = 5 * torch.randn(1, 4, 5, 5, generator=seeded(0), dtype=torch.float64)
    labels, background = torch.randint(4, (1, 5, 5), generator=seeded(1)), [True, *others]
    plain = -logits.softmax(1).gather(1, labels[:, None])[:, 0].log()
    lenient = plain.where(labels != 0, -logits.softmax(1)[:, background].sum(1).log())
    losses = cross_entropy_map(logits, labels, torch.tensor([background]), scepticism)
    torch.testing.assert_close(losses, lenient.lerp(plain, scepticism))


def test_san_ce_is_a_random_temperature_that_grows_with_the_step():
    logits = torch.randn(4, 3, 64, 64, generator=seeded(0))
    assert torch.equal(self_adaptive_noise(logits, 0, 0.1, 0, seeded(1)), logits)
    ratio = self_adaptive_noise(logits, 2, 0.1, 0, seeded(1)) / logits
    torch.testing.assert_close(ratio[:, 0], ratio[:, 2])
    assert ratio.mean().item() == pytest.approx(1 + 0.798 * 2 * 0.1, abs=0.005)


def test_replay_labels_drop_uncertain_pixels():
    logits = torch.tensor([[0.0, 9.0, 0.0], [0.0, 0.5, 0.0], [9.0, 0.0, 0.0]]).T[None, :, None]
    assert confident_labels(logits, 0.5).flatten().tolist() == [1, IGNORE, 0]


def test_by_default_replay_keeps_a_lesion_that_the_model_has_only_half_learnt():
    logits = torch.tensor([0.3, 0.1, 0.05, 0.05, 0.5]).log()[None, :, None, None]
    assert confident_labels(logits, SinGAN(generator="singan").entropy_threshold).item() == 4


def test_the_teacher_cannot_overrule_a_class_that_is_labelled_again():
    teacher = torch.tensor([[0.0, 20.0, 0.0], [0.0, 0.0, 20.0]]).T[None, :, None]
    labelled = torch.tensor([[False, True, False, True]])
    labels, _ = relabel_background(torch.zeros(1, 1, 2).long(), teacher, torch.ones(4), labelled)
    assert labels.flatten().tolist() == [0, 2]


def test_pod_has_no_gradient_where_the_maps_agree():
    maps = torch.randn(2, 3, 3, 9, requires_grad=True)
    local_pod(maps, maps.detach()).backward()
    assert (maps.grad == 0).all()


def test_sources_are_the_best_images_that_show_the_class():
    scores = {"a": np.array([10, np.nan, 90, 50]), "b": np.full(4, np.nan)}
    assert select_sources(scores, 2) == {"a": [2, 3]}


@given(st.integers(0, 40), st.integers(0, 40), st.integers(2, 16))
def test_every_batch_is_full_and_mixes_current_images_with_replay(current, replayed, size):
    current += not (current or replayed)
    batches = draw_batches(current, replayed, Training(epochs=1, batch_size=size), None, seeded(0))
    from_replay = (batches >= current).sum(1)
    assert batches.shape[1] == size
    assert (from_replay == from_replay[0]).all()
    assert (from_replay[0] > 0) == (replayed > 0)
    assert set(range(current or replayed)) <= set(batches.flatten().tolist())
    assert batches.max() < current + replayed


@given(st.integers(0, 999))
def test_labels_move_with_their_images(seed):
    labels = torch.randint(2, (2, 4, 4), generator=seeded(seed)).repeat_interleave(16, 1)
    labels = labels.repeat_interleave(16, 2).byte()
    views = augmentation.random_views(2, Training(flips="both"), seeded(seed))
    images = augmentation.view_images(labels[:, None] * 255, views)
    agree = (images[:, 0] > 127.5) == augmentation.view_labels(labels, views, 1)
    assert agree.float().mean() > 0.99
    assert torch.equal(augmentation.view_labels(labels, augmentation.whole_views(2), 1), labels)


@given(st.lists(st.integers(2, 30), min_size=1, max_size=5))
def test_fedavg_pools_batch_norm_as_if_the_data_were_pooled(counts):
    held = [torch.randn(n, 3, generator=seeded(at)).double() + at for at, n in enumerate(counts)]
    uploads = [
        {
            "count": torch.tensor(len(one)),
            "bn.weight": one.mean(0),
            "bn.running_mean": one.mean(0),
            "bn.running_var": one.var(0, correction=0),
        }
        for one in held
    ]
    updates = [Update("", int(one.pop("count")), one) for one in uploads]
    untouched, pooled = {"bn.num_batches_tracked": torch.tensor(0)}, torch.cat(held)
    merged = untouched | FedAvg(name="fedavg").combine(untouched, updates)
    torch.testing.assert_close(merged.pop("bn.weight"), pooled.mean(0))
    torch.testing.assert_close(merged.pop("bn.running_mean"), pooled.mean(0))
    torch.testing.assert_close(merged.pop("bn.running_var"), pooled.var(0, correction=0))
    assert merged == untouched


@pytest.mark.parametrize("model", [RESNET, TRANSFORMER])
def test_the_classifier_grows_by_name_and_keeps_the_old_probabilities(model):
    old = ("background", "a.b/c")
    settings = Settings.model_construct(model=model, data=Data(format="", image_size=40))
    method = MiB(name="mib")
    weights = method.server(settings).grow({}, Step(0, (), old))
    grown = method.server(settings).grow(weights, Step(1, old, ("x", "y")))
    images = torch.randint(256, (2, 3, 40, 40), generator=seeded(0))
    before = method.with_weights(settings, weights, old)(images).small_logits.softmax(1)
    after = method.with_weights(settings, grown, ("y", *old, "x"))(images).small_logits.softmax(1)
    torch.testing.assert_close(after[:, 2], before[:, 1])
    torch.testing.assert_close(after[:, 0], before[:, 0] / 3)


def test_the_resnet_encoder_is_timms_network_before_its_last_activation():
    plain = create_backbone(RESNET, 32, load=False, output_stride=16).eval()
    encoder = build_encoder(RESNET, 32, load=False).eval()
    encoder.backbone.load_state_dict(plain.state_dict())
    images = torch.randint(256, (2, 3, 32, 32), generator=seeded(0))
    last = encoder(images)[-1]
    assert last.min() < 0
    torch.testing.assert_close(last.relu(), plain.forward_features(encoder.normalise(images)))


def test_a_weights_file_loads_whole_or_not_at_all(tmp_path):
    path = tmp_path / "weights.safetensors"
    model = Model(backbone=str(path), architecture="test_resnet")
    weights = create_backbone(RESNET, 32, load=False).state_dict()
    save_file(weights | {"fc.bias": torch.zeros(153)}, path)
    torch.testing.assert_close(create_backbone(model, 32, load=True).state_dict(), weights)
    del weights["layer2.0.conv1.weight"]
    save_file(weights, path)
    with pytest.raises(InputError, match=r"weights\.safetensors.*layer2\.0\.conv1\.weight"):
        create_backbone(model, 32, load=True)
