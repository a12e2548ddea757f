"""Rounds with several payloads, downloads that differ by site, and state at both ends."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import published
import pytest
import tiny
import torch
from flwr.app import Context, RecordDict
from safetensors.torch import load_file
from test_docs import examples

import fedcss
from fedcss.core.payloads import STATE, Payload, under
from fedcss.engine.loop import Federation
from fedcss.engine.plan import strategy_of
from fedcss.engine.site import SiteHost
from fedcss.experiment import deployed
from fedcss.experiment.planning.plans import plan_runs
from fedcss.models.features import features_of
from fedcss.models.inputs import images_of, label_maps_of
from fedcss.runtime import flower, secagg
from fedcss.store.files import read_csv

EXAMPLE = Path(__file__).parent.parent / "docs/examples/prototypes.yaml"
BOTH = ["nevus", "melanoma"]
SKIN = tiny.CLASSIFICATION | {
    "data": {"format": "synthetic", "images": 150, "sources": 2, "image_size": 32},
    "sites": {
        name: {
            "select": {"source": source},
            "arrivals": [{"step": 0, "classes": BOTH}, {"step": 1, "classes": later}],
        }
        for name, source, later in (
            ("north", "A", ["keratosis", "angioma"]),
            ("south", "B", ["keratosis"]),
        )
    },
    "privacy": {"min_count": 2},
}
LORA = {
    "model": {"backbone": "test_vit", "pretrained": False, "adapter": {"name": "lora", "rank": 2}},
    "training": {"rounds": 2, "updates": 1, "batch_size": 4},
}
SECURE = {"privacy.secure_aggregation": True}


def scenario(method):
    return SKIN | {"strategy": {"name": method}} | ({} if method is published.STSA else LORA)


def run(out, document, overrides=None):
    (result,) = fedcss.run(document, out, overrides=overrides, backend="serial", progress=False)
    return result


def record(result, name):
    return load_file(result.path / f"private/record/{name}.safetensors")


def state(result):
    return under(STATE, record(result, "0-model"))


def withheld(result):
    return {(r["site"], r["part"], r["reason"]) for r in read_csv(result.path / "withheld.csv")}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Gives each method's unbroken run, which is made once."""
    folder, made = tmp_path_factory.mktemp("protocol"), {}

    def of(method):
        if method not in made:
            made[method] = run(folder / method.__name__, scenario(method))
        return made[method]

    return of


def test_the_example_sends_prototypes_beside_adapters_and_reweights_them(tmp_path):
    result = run(tmp_path, EXAMPLE)
    sent = [Payload("", record(result, f"0-{at}-last-prototypes")).classes for at in range(3)]
    means = torch.stack([one["nevus"]["mean"] for one in sent])
    weights = (-(means[:, None] - means).norm(dim=2).mean(1)).softmax(0)
    assert weights.max() > 1.01 * weights.min()
    torch.testing.assert_close(state(result)["nevus"], weights @ means)

    rows = result.messages.query("step == 0 and `round` == 1 and kind != 'evaluation'")
    for end in ("sender", "receiver"):
        assert list(rows[rows[end] == "site-2"].kind) == ["weights", "prototypes"]
    model = tiny.model_of(result)
    assert not any(name.startswith("server.") for name in model)
    assert rows.bytes.max() < sum(array.nbytes for array in model.values()) / 10

    unpulled = run(tmp_path, EXAMPLE, {"strategy.sharpness": 100})
    assert (
        tiny.outputs(unpulled.path)["model.safetensors"]
        != (tiny.outputs(result.path)["model.safetensors"])
    )
    audit = fedcss.audit_run(result, ["server"], references=False, progress=False)
    assert any("prototypes" in remark for remark in audit["remarks"])


@pytest.mark.parametrize("name", ["Scaffold", "FedAMP", "Rebalanced", "STSA"])
def test_state_at_both_ends_survives_a_resume(name, runs, tmp_path, monkeypatch):
    method, publish, struck = getattr(published, name), Federation._publish, set()
    unbroken = runs(method)

    def fail_once_in_each_last_round(federation, model):
        stage = federation.stages[len(federation.journal.entries)]
        last = stage.kind == "round" and stage.round + 1 == federation.rounds(stage.step)
        if last and stage not in struck:
            struck.add(stage)
            raise KeyboardInterrupt
        publish(federation, model)

    monkeypatch.setattr(Federation, "_publish", fail_once_in_each_last_round)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, scenario(method))
    assert state(unbroken)
    assert tiny.outputs(run(tmp_path, scenario(method)).path) == tiny.outputs(unbroken.path)


def test_the_manuals_strategy_weighs_each_sender(tmp_path):
    (path := tmp_path / "by_classes.py").write_text(examples("plugins/strategies.md", "python")[1])
    result = run(tmp_path, scenario(str(path)))
    north, south = (record(result, f"1-{at}-last") for at in range(2))
    share, name = (
        3 * north["count"] / (3 * north["count"] + 2 * south["count"]),
        "classifier.class:nevus",
    )
    expected = south[name].lerp(north[name], share)
    torch.testing.assert_close(tiny.model_of(result)[name], expected, atol=1e-7, rtol=0)


def test_sites_that_share_only_prototypes_keep_their_weights(runs):
    result = runs(published.FedProto)
    assert set(result.messages.kind) == {"class sums", "evaluation"}
    assert len(list(result.path.glob("models/*"))) == 2


def test_a_site_keeps_its_state_from_round_to_round(runs):
    result = runs(published.Scaffold)
    kept = [
        load_file(folder / "shelf/state/0000-000001.safetensors")
        for folder in result.path.glob("private/sites/*")
    ]
    for name, control in state(result).items():
        torch.testing.assert_close(control, (kept[0][name] + kept[1][name]) / 2)


def test_each_site_is_sent_and_stores_a_model_of_its_own(tmp_path, monkeypatch):
    sent, answer, row = {}, SiteHost.answer, "classifier.class:nevus"

    def spy(host, request):
        when = request.site, request.step, request.action
        sent.setdefault(when, load_file(request.download)[row].clone())
        return answer(host, request)

    monkeypatch.setattr(SiteHost, "answer", spy)
    result = run(tmp_path, scenario(published.FedAMP))
    north, south = (record(result, f"1-{at}-last") for at in range(2))
    for site, share in (("north", 0.75), ("south", 0.25)):
        stored = load_file(result.path / f"models/{site}.safetensors")
        for name in north.keys() & south.keys() - {"count"}:
            torch.testing.assert_close(stored[name], south[name].lerp(north[name], share))
    assert not (result.path / "model.safetensors").exists()
    for site in ("north", "south"):
        for when in ((0, "evaluate"), (1, "train")):
            assert sent[site, *when].equal(state(result)[f"{site}/{row}"])
    assert not sent["north", 1, "train"].equal(sent["south", 1, "train"])


def test_the_server_trains_and_only_the_model_is_stored(runs):
    result = runs(published.Rebalanced)
    model, sent = tiny.model_of(result), [record(result, f"1-{at}-last") for at in range(2)]
    share = sent[0]["count"] / (sent[0]["count"] + sent[1]["count"])
    for name in sent[0].keys() & sent[1].keys() - {"count"}:
        mean = sent[1][name].lerp(sent[0][name], share)
        assert torch.allclose(model[name], mean, atol=1e-6) != name.startswith("classifier.")
    assert not any("gram" in name or "/" in name for name in model)


def test_a_statistics_method_adds_one_matrix_for_a_site(runs):
    result, (plan,) = runs(published.STSA), fedcss.check(scenario(published.STSA))
    views = (plan.arriving(site, plan.steps[0]) for site in plan.sites)
    rows = torch.cat([features_of(view, plan.scenario) for view in views]).double()
    common = rows.count_nonzero(0) == len(rows)
    assert common.any() and result.final["mean_class_recall"] > 40
    expected = rows[:, common].T @ rows[:, common]
    torch.testing.assert_close(state(result)["gram"][common][:, common], expected)


def test_min_count_covers_payloads_of_a_class_and_of_a_site(runs, tmp_path):
    document = scenario(published.Rebalanced)
    (plan,) = fedcss.check(document)
    north, south = (plan.arriving(site, plan.steps[1]).group_counts() for site in plan.sites)
    least = max(south["keratosis"], north["angioma"]) + 1
    assert least <= sum(north.values())
    result = run(tmp_path, document, {"privacy.min_count": least})
    assert withheld(result) >= {
        ("north", "class sums: angioma", "too few groups"),
        ("south", "class sums: keratosis", "too few groups"),
        ("south", "gram", "too few groups"),
    }
    sent = result.messages.query("step == 1 and kind != 'evaluation'").groupby("sender").kind
    assert set(sent.get_group("south")) == {"weights"} and "gram" in set(sent.get_group("north"))
    releases = read_csv(runs(published.Rebalanced).path / "releases.csv")
    counted = {row["kind"]: row["counted"] for row in releases}
    assert counted == {"weights": "nothing", "class sums": "groups", "gram": "site groups"}


def test_every_payload_goes_into_the_secure_sum(runs, tmp_path):
    plain, result = (
        runs(published.Rebalanced),
        run(tmp_path, scenario(published.Rebalanced), SECURE),
    )
    sent = result.messages.query("receiver == 'server'")
    assert set(sent.kind) == {"layout", "secure aggregation", "evaluation"}
    torch.testing.assert_close(
        record(result, "0-model"), record(plain, "0-model"), atol=1e-3, rtol=1e-3
    )
    assert ("all", "class sums: angioma", "only one site") in withheld(result)
    assert set(Payload("", record(result, "1-sum-last-class_sums")).classes) == {"keratosis"}
    releases = {
        (r["sender"], r["kind"], r["sites"]) for r in read_csv(result.path / "releases.csv")
    }
    assert releases == {("all", kind, "2") for kind in ("weights", "class sums", "gram")}


@pytest.mark.parametrize(
    ("method", "keys", "cause"),
    [
        (published.Rebalanced, {"privacy.dp.epsilon": 4}, "'class sums' would escape"),
        (published.Scaffold, {"privacy.dp": {"epsilon": 4, "unit": "site"}}, "'control' would"),
        (published.STSA, {"privacy.dp.epsilon": 4}, "'gram' would escape"),
        (published.FedAMP, SECURE, "cannot personalise"),
        (None, SECURE, "'prototypes' does not add"),
    ],
)
def test_check_refuses_a_payload_that_a_defence_cannot_cover(method, keys, cause):
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(scenario(method) if method else EXAMPLE, keys)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("kind", "does not declare the kind 'images'"),
        ("bare", "does not declare the kind 'bare'"),
        ("class", "names no class"),
        ("twice", "two payloads"),
        ("nan", "has made 'other' not finite"),
        ("download", "does not declare the kind 'gram'"),
        ("personal", "'other' is not an array of the global model"),
    ],
)
def test_the_gate_refuses_in_both_directions(fault, cause, tmp_path):
    with pytest.raises(fedcss.RunError, match=cause):
        run(tmp_path, scenario(published.Faulty), {"strategy.fault": fault})


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("arrays", "extra_uploads of .* must give a Payload or several, not dict"),
        ("number", "server.state of .* has int under 'rounds'"),
        ("self", "keeps something on self"),
    ],
)
def test_a_slip_in_a_hook_is_named(fault, cause, tmp_path):
    with pytest.raises(fedcss.InputError, match=cause):
        run(tmp_path, scenario(published.Faulty), {"strategy.fault": fault})


def test_a_segmenters_features_are_each_images_mean_over_a_class(tmp_path):
    document = tiny.SEGMENTATION | {
        "sites": {"north": {"arrivals": [{"step": 0, "classes": ["polyp"]}]}},
        "strategy": {"name": published.PixelSums},
        "training": {"rounds": 1, "updates": 1, "batch_size": 4},
        "aggregation": {"name": "fedavg"},
        "privacy": {"min_count": 1},
    }
    result, (plan,) = run(tmp_path, document), fedcss.check(document)
    view, classes = plan.arriving("north", plan.steps[0]), plan.steps[0].classes
    network = strategy_of(plan.scenario).with_weights(plan.scenario, tiny.model_of(result), classes)
    maps = torch.nn.functional.interpolate(network(images_of(view)).maps[-1].float(), 32)
    sent = Payload("", record(result, "0-0-last-class_sums")).classes
    for at, name in enumerate(classes):
        pairs = zip(maps, label_maps_of(view, classes) == at, strict=True)
        rows = [one[:, inside].mean(1) for one, inside in pairs if inside.any()]
        assert sent[name]["counts"] == len(rows)
        torch.testing.assert_close(sent[name]["sums"], sum(rows), atol=0.05, rtol=0.02)


def test_all_payloads_travel_inside_the_messages_between_real_machines(tmp_path):
    """The sites answer in this process, through the app and the transport of a SuperLink."""
    for path in EXAMPLE.parent.glob("prototypes.*"):
        shutil.copy(path, tmp_path)
    (plan,) = plan_runs([tmp_path / EXAMPLE.name], {}, where="deployed")
    nodes, replies = dict(enumerate(plan.sites, 10)), {}
    app = flower.client_app(lambda node: lambda asked: deployed._answer(plan, node, asked))

    def push(messages):
        for message in messages:
            node = message.metadata.dst_node_id
            config = {"site": nodes[node], "folder": str(tmp_path / nodes[node])}
            message.metadata.__dict__["_message_id"] = name = str(len(replies))
            replies[name] = app(message, Context(1, node, config, RecordDict(), {}))
            yield name

    grid = SimpleNamespace(
        get_node_ids=lambda: nodes,
        push_messages=push,
        pull_messages=lambda names: [replies[name] for name in names],
    )
    secagg._prepare_flower()
    transport = flower.InlineTransport(grid, list(plan.sites))
    transport.poll_seconds = 0
    deployed._serve(plan, transport, {"out": str(tmp_path / "real")})
    simulated = run(tmp_path / "simulated", EXAMPLE)
    assert tiny.outputs(tmp_path / "real/prototypes") == tiny.outputs(simulated.path)
