"""Aggregators: against Flower's own strategies, and inside a run."""

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file

from fedcss.aggregators.base import Update
from fedcss.device import seeded
from fedcss.experiment.planning.lookup import AGGREGATORS

BASE = tiny.SEGMENTATION | {"strategy": {"name": "mib"}}


def uploads(round_index, model, counts=(3, 5, 9, 2)):
    for site, count in enumerate(counts):
        random = seeded(10 * round_index + site)
        yield Update(str(site), count, {"w": model["w"] + torch.randn(6, generator=random)})


@pytest.mark.parametrize("name", ["fedavgm", "fedadam"])
def test_server_optimisers_match_flowers(name, monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
    from flwr.server.strategy import FedAdam, FedAvgM

    model, ours = {"w": torch.ones(6)}, AGGREGATORS[name](name=name)
    start = ndarrays_to_parameters([np.ones(6, np.float32)])
    theirs = (
        FedAvgM(initial_parameters=start, server_momentum=0.7)
        if name == "fedavgm"
        else FedAdam(initial_parameters=start, eta=0.01, tau=1e-3)
    )
    for round_index in range(4):
        results = [
            (
                None,
                FitRes(
                    Status(Code.OK, ""),
                    ndarrays_to_parameters([one.arrays["w"].numpy()]),
                    one.count,
                    {},
                ),
            )
            for one in uploads(round_index, model)
        ]
        (expected,) = parameters_to_ndarrays(theirs.aggregate_fit(round_index + 1, results, [])[0])
        model = ours.combine(model, list(uploads(round_index, model)), round_index)
        np.testing.assert_allclose(model["w"], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["class_aware", "fedavgm", "fedadam"])
def test_server_optimisers_never_touch_normalisation_buffers(name):
    model = {"bn.running_mean": torch.zeros(1), "bn.running_var": torch.ones(1)}
    upload = {
        "bn.running_mean": torch.ones(1),
        "bn.running_var": torch.full((1,), 0.01),
    }
    for round_index in range(3):
        model = AGGREGATORS[name](name=name).combine(model, [Update("a", 1, upload)], round_index)
        assert model == {key: upload[key] for key in model}


@pytest.mark.parametrize(("other", "expected"), [("head.b", 2.7), ("encoder.b", 2.0)])
def test_class_aware_has_momentum_only_while_the_encoder_is_frozen(other, expected):
    model = {"head.a": torch.zeros(1), other: torch.zeros(1)}
    for round_index in range(2):
        upload = {name: model[name] + 1 for name in ("head.a", other)}
        model = AGGREGATORS["class_aware"](name="").combine(
            model, [Update("a", 1, upload)], round_index
        )
    assert model["head.a"].item() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["median", "trimmed_mean"])
def test_robust_aggregators_ignore_a_wild_site(name):
    values = [Update("a", 1, {"w": torch.tensor([value])}) for value in (1.0, 2.0, 4.0, 1e9)]
    assert AGGREGATORS[name](name=name).combine({"w": torch.zeros(1)}, values)["w"] == 3


@pytest.mark.parametrize("name", ["fedadam", "median", "trimmed_mean"])
def test_an_aggregator_changes_the_model_and_keeps_its_memory_to_itself(tmp_path, name):
    plain, other = (tiny.run(tmp_path, BASE, {"aggregation.name": one}) for one in ("fedavg", name))
    assert tiny.model_of(other).keys() == tiny.model_of(plain).keys()
    assert (
        tiny.outputs(other.path)["model.safetensors"]
        != tiny.outputs(plain.path)["model.safetensors"]
    )
    assert other.messages.equals(plain.messages)


def test_fedprox_holds_sites_near_the_global_model(tmp_path):
    def moved(mu):
        keys = {"aggregation": {"name": "fedprox", "mu": mu}, "training.updates": 6}
        result = tiny.run(tmp_path, BASE, keys)
        first, last = (
            load_file(result.path / "private/record/0-model.safetensors"),
            tiny.model_of(result),
        )
        return sum(
            (last[name] - first[name]).square().sum() for name in first if name.endswith("weight")
        )

    assert moved(1000) < moved(0) / 2


def test_under_fedbn_each_site_keeps_its_norms_and_shares_the_rest(tmp_path):
    result = tiny.run(tmp_path, BASE, aggregation={"name": "fedbn"})
    north, east = (
        load_file(result.path / "models" / f"{site}.safetensors") for site in ("north", "east")
    )
    assert not (result.path / "model.safetensors").exists()
    differing = {name.rpartition(".")[0] for name in north if not north[name].equal(east[name])}
    assert differing == {
        name.removesuffix(".running_mean") for name in north if name.endswith("running_mean")
    }
    assert set(result.messages.query("receiver == 'server' and kind == 'weights'").fields) == {
        "count parameters"
    }


def test_class_aware_sites_send_only_the_rows_of_classes_that_they_hold(tmp_path):
    result = tiny.run(tmp_path, BASE)
    rows = {
        name
        for name in load_file(result.path / "private/record/2-2-last.safetensors")
        if "class:" in name
    }
    assert rows == {"classifier.class:background", "classifier.class:tumour"}
