"""Noise is never used twice, and a site never forgets what it has spent."""

import json
import stat
from dataclasses import replace

import pytest
import tiny
import torch
import vectors
from safetensors.torch import load_file

import fedcss
from fedcss.core.errors import DamagedFileError, InputError
from fedcss.core.payloads import Payload
from fedcss.engine.ledger import COPIES, Ledger
from fedcss.engine.loop import Federation, Stage
from fedcss.engine.messages import Request
from fedcss.engine.plan import privacy_terms
from fedcss.engine.site import SiteHost
from fedcss.experiment import deployed
from fedcss.experiment.planning.plans import plan_runs
from fedcss.method.weights.client import WeightsClient
from fedcss.privacy.accounting import Terms, epsilon_spent
from fedcss.runtime import secagg
from fedcss.scenario.settings import DifferentialPrivacy
from fedcss.store.arrays import save_arrays
from fedcss.store.run_folder import RunFolder

HELD = {("north", "a"): vectors.cloud(0, 30), ("north", "b"): vectors.cloud(1, 30)}
ONE, TWO = (epsilon_spent(0.5, 1, releases, 1e-5) for releases in (1, 2))
NETWORK = tiny.CLASSIFICATION | {
    "data": {"format": "synthetic", "images": 30, "image_size": 32},
    "sites": {"count": 1, "protocol": "3-2"},
    "model": tiny.CLASSIFICATION["model"] | {"group_norm": "all"},
    "strategy": {"name": "lwf"},
    "training": {"rounds": 1, "updates": 1, "batch_size": 2},
    "privacy": {"dp": {"noise_multiplier": 0.5, "sample_rate": 1}},
}


def node(tmp_path, step=0, *, held=HELD, dp=None, **keys):
    """Ask a deployed site for its statistics. Returns its reply and its upload."""
    privacy = {"min_count": 1, "dp": {"noise_multiplier": 0.5} | (dp or {})}
    base = vectors.scenario(tmp_path / "data", held, steps={"b": 1}, privacy=privacy, **keys)
    (plan,) = plan_runs([tiny.write(tmp_path, base)], {}, where="deployed")
    (upload := tmp_path / "upload").unlink(missing_ok=True)
    request = Request("north", 0, tmp_path, "train", step, 0, None, upload)
    reply = deployed._answer(plan, {"site": "north", "folder": str(tmp_path / "node")}, request)
    return reply, upload.read_bytes() if upload.exists() else None


def test_a_repeated_request_gets_the_same_answer_and_costs_nothing(tmp_path):
    first, later, again = node(tmp_path), node(tmp_path, 1), node(tmp_path)
    assert first == again and first[1] != later[1]
    assert first[0].epsilon == later[0].epsilon == pytest.approx(ONE)
    for path in (tmp_path / "node").rglob("*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


@pytest.mark.parametrize(
    "change",
    [
        {"name": "renamed"},
        {"seed": 1},
        {"strategy": {"name": "lda"}},
        {"held": HELD | {("north", "a"): vectors.cloud(2, 30)}},
    ],
    ids=str,
)
def test_no_change_of_the_run_resets_the_ledger_or_the_budget(tmp_path, change):
    _, first = node(tmp_path)
    reply, second = node(tmp_path, **change)
    assert first != second and reply.epsilon == pytest.approx(TWO)
    reply, upload = node(tmp_path, name="third", dp={"budget": TWO + 0.1})
    assert reply.budget_spent and not upload


def test_runs_with_different_noise_compose_exactly(tmp_path):
    node(tmp_path)
    reply, _ = node(tmp_path, dp={"noise_multiplier": 2})
    assert reply.epsilon == pytest.approx(epsilon_spent((4 + 1 / 4) ** -0.5, 1, 1, 1e-5))


def test_steps_out_of_order_do_not_count_as_using_each_unit_once(tmp_path):
    node(tmp_path, 1)
    assert node(tmp_path, 0)[0].epsilon == pytest.approx(TWO)


@pytest.mark.parametrize("content", [b"", b"\0" * 64, b"[]", None])
def test_damage_to_the_key_or_a_ledger_file_reuses_no_noise_and_forgets_nothing(tmp_path, content):
    _, first = node(tmp_path)
    for path in (*tmp_path.glob("node/*/noise.key"), tmp_path / "node" / COPIES[0]):
        path.unlink()
        if content is not None:
            path.write_bytes(content)
    reply, second = node(tmp_path)
    assert first != second and reply.epsilon == pytest.approx(TWO)


def test_a_site_without_a_readable_ledger_sends_nothing(tmp_path):
    node(tmp_path)
    for name in COPIES:
        (tmp_path / "node" / name).write_text("")
    reply, upload = node(tmp_path, name="other")
    assert reply.problems and not upload


def test_a_damaged_list_of_the_units_already_summed_stops_the_site(tmp_path, caplog):
    node(tmp_path)
    next(tmp_path.glob("node/*/shelf/counted-0.json")).write_text("")
    reply, upload = node(tmp_path, 1)
    assert reply.problems and not upload and "counted-0.json is damaged" in caplog.text


def spend(folder, step, request, dp=None, **options):
    terms = Terms(DifferentialPrivacy(noise_multiplier=0.5, **dp or {}), 1, 10)
    ledger = Ledger(folder, terms, **options)
    with ledger.opened():
        return ledger.spend(ledger.charge(step, 0, 1, request), "upload")


def test_a_ledger_in_the_older_format_still_counts(tmp_path):
    for run in ("simulated/site", "node/old-12345678"):
        (tmp_path / run).mkdir(parents=True)
        (tmp_path / run / "ledger.json").write_text(json.dumps([[0, 0, 2], [1, 0, 1]]))
    three, four, five = (epsilon_spent(0.5, 1, n, 1e-5) for n in (3, 4, 5))
    simulated = [spend(tmp_path / "simulated/site", step, str(step)) for step in (1, 2)]
    assert simulated == pytest.approx([three, four])
    real = [spend(tmp_path / "node/new", 1, request, deployed=True) for request in "ab"]
    assert real == pytest.approx([four, five])
    (tmp_path / "node/other-12345678").mkdir()
    (tmp_path / "node/other-12345678/ledger.json").write_text("[[0, 0")
    with pytest.raises(DamagedFileError, match="other-12345678"):
        spend(tmp_path / "node/new", 1, "c", deployed=True)


def test_epsilons_of_different_units_are_not_added(tmp_path):
    spend(tmp_path, 0, "a")
    with pytest.raises(InputError, match=r"privacy\.dp\.unit"):
        spend(tmp_path, 0, "b", {"unit": "image"})


def test_a_deployed_run_under_way_keeps_the_folder_that_an_older_fedcss_made(tmp_path):
    old = tmp_path / "node/vectors-0123abcd"
    old.mkdir(parents=True)
    (old / "ledger.json").write_text("[[0, 0, 1]]")
    assert node(tmp_path, 1)[0].epsilon == pytest.approx(ONE)
    assert [path for path in old.parent.iterdir() if path.is_dir()] == [old]


class NetworkSite:
    def __init__(self, tmp_path, overrides=None):
        (self.plan,) = fedcss.check(tiny.write(tmp_path, NETWORK), overrides)
        scenario, steps = self.plan.scenario, self.plan.steps
        client_data = self.plan.client_data["site-1"]
        self.host = SiteHost(scenario, steps, client_data, self.plan.source, secagg, deployed=True)
        server, self.folder = scenario.strategy.server(scenario), tmp_path
        self.previous = server.grow({}, steps[0])
        self.model = server.grow(self.previous, steps[1])
        self.ask("begin", self.previous)

    def ask(self, action, model):
        save_arrays(download := self.folder / "download", model)
        upload = self.folder / "upload"
        request = Request("site-1", 0, self.folder / "node/run", action, 1, 0, download, upload)
        return self.host.answer(request).or_raise(request)

    def change(self, model):
        """The epsilon so far, and what a round does to the weights, which is mostly noise."""
        epsilon, upload = self.ask("train", model).epsilon, load_file(self.folder / "upload")
        names = sorted(name for name in upload if name.startswith("encoder"))
        return epsilon, torch.cat([(upload[name] - model[name]).flatten() for name in names])


def moved(model):
    return {name: a + 1e-4 if "classifier" in name else a for name, a in model.items()}


@pytest.mark.parametrize("what", ["model", "previous", "settings", "unforeseen"])
def test_whatever_changes_an_upload_of_weights_changes_its_noise(tmp_path, monkeypatch, what):
    site = NetworkSite(tmp_path)
    _, first = site.change(site.model)
    if what == "previous":
        site.ask("begin", moved(site.previous))
    if what == "settings":
        other = NetworkSite(tmp_path, {"privacy.dp.clip": 0.9})
        site.host = replace(site.host, settings=other.plan.scenario)
    if what == "unforeseen":
        units = WeightsClient._units
        monkeypatch.setattr(WeightsClient, "_units", lambda self: units(self)[1:])
    model = moved(site.model) if what == "model" else site.model
    (epsilon, second), (again, third) = site.change(model), site.change(model)
    assert torch.stack([first, second]).corrcoef()[0, 1].abs() < 0.05
    assert epsilon == again == pytest.approx(TWO) and second.equal(third)


def test_the_servers_noise_is_new_for_other_uploads(tmp_path):
    site = NetworkSite(tmp_path, {"privacy.dp.unit": "site"})
    assert [site.change(site.model)[0] for _ in range(2)] == pytest.approx([ONE, TWO])
    federation = Federation(site.plan, RunFolder(tmp_path / "run"), None, secagg, print)
    stage, count = Stage("round", site.plan.steps[1], 0), {"count": torch.tensor(1)}

    def noise(upload):
        uploads = [Payload("weights", upload | count)]
        (noisy,) = federation._with_noise(stage, site.model, uploads, ["site-1"])
        return torch.cat(
            [(a - upload[n]).flatten() for n, a in noisy.arrays.items() if n in upload]
        )

    first, second = noise(site.model), noise(moved(site.model))
    assert first.equal(noise(site.model)) and first.std() == pytest.approx(0.5, rel=0.02)
    assert torch.stack([first, second]).corrcoef()[0, 1].abs() < 0.05


def test_a_site_that_has_lost_the_previous_model_is_sent_it_again(tmp_path, monkeypatch):
    keys, advance = {"privacy.dp": None}, Federation.advance
    whole = tiny.run(tmp_path / "whole", NETWORK, keys)

    def damage(federation):
        for path in federation.folder.private.glob("sites/*/previous/*"):
            path.write_bytes(b"")
        return advance(federation)

    monkeypatch.setattr(Federation, "advance", damage)
    mended = tiny.run(tmp_path / "mended", NETWORK, keys)
    torch.testing.assert_close(tiny.model_of(mended), tiny.model_of(whole), rtol=0, atol=0)
    assert len(mended.messages) == len(whole.messages) + 2


def test_a_budget_that_affords_no_upload_is_refused(tmp_path):
    dp = {"noise_multiplier": 1, "budget": 1}
    path = tiny.write(tmp_path, vectors.scenario(tmp_path, HELD, privacy={"dp": dp}))
    with pytest.raises(InputError, match=r"privacy\.dp\.budget: a single upload costs .* 4\.38"):
        fedcss.check(path)
    (plan,) = fedcss.check(path, {"privacy.dp.budget": 4.4})
    assert privacy_terms(plan.scenario, plan.steps).epsilon(1) <= 4.4
