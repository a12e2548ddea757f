from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from benchmarks.plain_singan import PlainSinGAN

from fedcss.device import within
from fedcss.replay.singan import bank as bank_module
from fedcss.replay.singan import layers
from fedcss.replay.singan.bank import Bank, resize
from fedcss.replay.singan.schedule import PRESETS, GanSchedule
from fedcss.scenario.settings import Resources

# Four levels of one width, so three start from the level below; the last iteration's rate is lower.
SHORT = GanSchedule(size=36, iterations=5, updates=2, width=4, learning_rate=1e-4)


def pictures(count, dtype=torch.float64):
    coarse = torch.randn(count, 3, 5, 6, generator=torch.Generator().manual_seed(0), dtype=dtype)
    return resize(coarse / 2, (34, 36))


@pytest.fixture(scope="module")
def bank():
    return Bank(pictures(3), [7, 8, 9], SHORT, torch.float64).fit()


@pytest.mark.parametrize("member", range(3))
def test_a_bank_equals_plain_generators_trained_one_by_one(bank, member):
    plain = PlainSinGAN(bank.pictures[member], bank.seeds[member], SHORT)
    assert len(bank.levels) == 4
    for level in bank.levels:
        plain.begin_level()
        for iteration in range(SHORT.iterations):
            plain.iterate(iteration)
        plain.end_level()
        close = {"rtol": 0, "atol": 1e-6}
        torch.testing.assert_close(
            level["reconstruction"][member], plain.reconstruction[0], **close
        )
        for name, network in zip(("generator", "critic"), plain.networks, strict=True):
            for layer in range(5):
                kernel = level[f"{name}.kernel{layer}"][member]
                torch.testing.assert_close(kernel, network[3 * layer].weight, **close)


def test_no_image_influences_another_generator(bank):
    others = bank.pictures.clone()
    others[[0, 2]] *= -1
    changed = Bank(others, [1, 8, 2], SHORT, torch.float64).fit()
    for name, array in bank.levels[-1].items():
        assert torch.equal(array[1], changed.levels[-1][name][1])
    assert torch.equal(bank.sample(0)[1], changed.sample(0)[1])
    assert not torch.equal(bank.sample(0)[0], changed.sample(0)[0])


def test_a_bank_that_is_divided_to_fit_in_memory_gives_the_same(bank, monkeypatch):
    whole = bank.sample(0)
    monkeypatch.setitem(bank_module.MOST_ACTIVATIONS, "cpu", 1)
    assert len(list(bank.parts(0))) == 3
    torch.testing.assert_close(replace(bank, levels=()).fit().sample(0), whole, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("gigabytes", "share", "millions"), [(85, None, 100), (16, None, 20), (16, 1, 80)]
)
def test_a_bank_keeps_to_its_sites_share_of_the_gpu(monkeypatch, gigabytes, share, millions):
    card = SimpleNamespace(total_memory=gigabytes * 10**9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    with within(Resources(gpus_per_site=share)):
        assert bank_module.most_activations(torch.device("cuda")) == millions * 10**6


def test_the_tiny_preset_learns_its_image_and_varies_it():
    sources = pictures(1, torch.float32)
    fitted = Bank(sources, [0], replace(PRESETS["tiny"], iterations=30), torch.float32).fit()
    source = resize(sources, fitted.sizes[-1])

    def distance(one, other):
        return (one - other).square().mean().sqrt().item()

    assert distance(fitted.sample(0, start_level=1), source) < 0.3 * source.std()
    assert distance(fitted.sample(0, 1), fitted.sample(1, 1)) > 0
    assert distance(fitted.sample(0, 1), source) < distance(fitted.sample(0, 0), source)


def test_the_activation_that_gpus_compile_is_the_stock_one():
    maps, (gain, shift) = torch.randn(1, 6, 9, 7) + 2, torch.randn(2, 6)
    spelled_out = layers.spelled_out_activate(maps[0].permute(1, 2, 0), gain, shift)
    torch.testing.assert_close(spelled_out, layers.activate(maps, gain, shift)[0].permute(1, 2, 0))


@pytest.mark.parametrize("transposed", [False, True])
def test_either_convolution_can_stand_in_for_the_other(monkeypatch, transposed):
    monkeypatch.setattr(layers, "_runs_transposed", lambda kernel, asked: not asked)
    maps = torch.randn(1, 6 if transposed else 4, 5, 4, dtype=torch.float64, requires_grad=True)
    kernel = torch.randn(6, 2, 3, 3, dtype=torch.float64, requires_grad=True)
    stock = torch.conv_transpose2d if transposed else torch.conv2d
    ours = partial(layers.convolve, groups=2, transposed=transposed)
    torch.testing.assert_close(ours(maps, kernel), stock(maps, kernel, groups=2))
    assert torch.autograd.gradcheck(ours, (maps, kernel))


def test_a_guide_replaces_the_coarse_levels_by_the_picture():
    guided = Bank(pictures(2), [0, 1], replace(SHORT, guide=30), torch.float64).fit()
    assert ["amplitude" in level for level in guided.levels] == [False, False, True, True]
    assert torch.equal(guided.reconstruction(1), resize(guided.pictures, guided.sizes[1]))
    assert not torch.equal(guided.sample(0), guided.sample(1))
