"""Flower's own strategies, and a user's subclasses of them, as aggregators."""

import pickle

import numpy as np
import pytest
import tiny
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as stock

import fedcss
from fedcss.aggregators.base import Update
from fedcss.aggregators.flower import FlowerStrategy
from fedcss.core.flower_identity import identify
from fedcss.device import seeded
from fedcss.store.arrays import load_arrays, save_arrays

BASE = tiny.SEGMENTATION | {"strategy": {"name": "finetune"}}
COUNTS = (3, 5, 9, 2)
OWN = """
from collections import deque
from flwr.serverapp.strategy import FedAvg

class Mine(FedAvg):
    def {hook}(self, number, *arguments):
        {statement}
        return super().{inherited}(number, *arguments)
"""


def wrapped(name, **keys):
    return FlowerStrategy.around(getattr(stock, name))(name=name, **keys)


def trained(weights, round_index, site):
    return weights + torch.randn(6, generator=seeded(10 * round_index + site))


class Nodes:
    def get_node_ids(self):
        return list(range(len(COUNTS)))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("FedAvg", {}),
        ("FedAvgM", {"server_momentum": 0.6}),
        ("FedYogi", {"eta": 0.3}),
        ("FedAdam", {}),
        ("FedAdagrad", {}),
        ("FedMedian", {}),
        ("FedTrimmedAvg", {"beta": 0.25}),
        ("MultiKrum", {"num_nodes_to_select": 2}),
        ("Bulyan", {}),
    ],
)
def test_rounds_through_checkpoints_equal_those_of_one_live_strategy(name, keys, tmp_path):
    identify()
    live, theirs = getattr(stock, name)(**keys), ArrayRecord({"w": torch.ones(6)})
    ours, model = pickle.loads(pickle.dumps(wrapped(name, **keys))), {"w": torch.ones(6)}
    for at in range(4):
        start, replies = torch.from_numpy(theirs["w"].numpy()), {}
        for message in live.configure_train(at + 1, theirs, ConfigRecord(), Nodes()):
            site = message.metadata.dst_node_id
            count = MetricRecord({"num-examples": COUNTS[site]})
            content = {"arrays": ArrayRecord({"w": trained(start, at, site)}), "metrics": count}
            replies[site] = Message(RecordDict(content), reply_to=message)
        theirs, _ = live.aggregate_train(at + 1, [replies[site] for site in sorted(replies)])
        sent = [Update(str(s), n, {"w": trained(model["w"], at, s)}) for s, n in enumerate(COUNTS)]
        save_arrays(path := tmp_path / f"{at}.safetensors", ours.combine(model, sent, at))
        model = load_arrays(path)
        np.testing.assert_allclose(model["w"], theirs["w"].numpy(), rtol=0, atol=1e-6)


def test_a_row_is_not_diluted_by_the_sites_that_lack_it_and_may_come_late():
    model, rule = {"w": torch.zeros(1), "classifier.a": torch.zeros(1)}, wrapped("FedAvgM")
    without, holder = {"w": torch.ones(1)}, {"w": torch.ones(1), "classifier.a": torch.ones(1)}
    model |= rule.combine(model, [Update("x", 9, without)], 0)
    assert model["classifier.a"] == 0
    model |= rule.combine(model, [Update("x", 9, without), Update("y", 1, holder)], 1)
    assert model["classifier.a"].item() == pytest.approx(1)


@pytest.mark.parametrize(("name", "variance"), [("FedYogi", 34.0), ("FedMedian", 1.0)])
def test_batch_norm_is_pooled_under_an_optimiser_and_left_to_a_robust_rule(name, variance):
    model = {"bn.running_var": torch.ones(1)}
    sent = [Update(str(v), 1, {"bn.running_var": torch.tensor([v])}) for v in (0.0, 1.0, 101.0)]
    assert wrapped(name).combine(model, sent)["bn.running_var"] == variance


def test_fedprox_reaches_the_sites_and_its_bundle_needs_no_trust(tmp_path):
    flowers = {"name": "flwr.serverapp.strategy.FedProx", "proximal_mu": 50}
    alone = BASE | {"sites": {"count": 1, "protocol": "3-1"}}
    ours, theirs, plain = (
        tiny.run(tmp_path / str(at), alone, aggregation=keys)
        for at, keys in enumerate([{"name": "fedprox", "mu": 50}, flowers, {"name": "fedavg"}])
    )
    models = [tiny.outputs(run.path)["model.safetensors"] for run in (ours, theirs, plain)]
    assert models[0] == models[1] != models[2]
    bundle = fedcss.export(theirs, tmp_path / "bundle")
    (bundle / "flwr" / "serverapp").mkdir(parents=True)
    (bundle / "flwr" / "serverapp" / "strategy.py").write_text("raise SystemExit")
    assert fedcss.predict(bundle, tiny.picture(tmp_path), tmp_path / "out").is_file()


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("FedYogi", {"etta": 1}, "aggregation.etta: unknown key 'etta'; did you mean 'eta'"),
        ("FedYogi", {"eta": "fast"}, "aggregation.eta: .*valid number"),
        ("QFedAvg", {"client_learning_rate": 0.1}, "train_loss"),
        ("Bulyan", {}, "gives no model in a round with 2 of the sites"),
        ("DifferentialPrivacyClientSideFixedClipping", {}, "use privacy.dp"),
        ("FedXgbBagging", {}, "cannot aggregate"),
        ("FedYoggi", {}, "does not load"),
    ],
)
def test_check_refuses_what_cannot_work(name, keys, cause):
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(BASE | {"aggregation": {"name": f"flwr.serverapp.strategy.{name}", **keys}})


@pytest.mark.parametrize(
    ("hook", "statement", "cause"),
    [
        ("aggregate_train", "self.seen = deque([number])", "seen holds a deque.*resume exactly"),
        ("configure_train", "arguments[1]['lr'] = 0.1", "tells its clients lr"),
        ("configure_train", "arguments[2].push_messages([])", "grid.push_messages"),
        ("aggregate_trian", "pass", "did you mean aggregate_train"),
    ],
)
def test_check_says_what_a_users_flower_strategy_cannot_do(tmp_path, hook, statement, cause):
    inherited = hook.replace("trian", "train")
    (file := tmp_path / "mine.py").write_text(OWN.format_map(locals()))
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(BASE | {"aggregation": {"name": file}})
