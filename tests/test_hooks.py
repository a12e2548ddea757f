"""What a user writes in a strategy runs, or `check` says why it would not."""

import textwrap

import pytest
import tiny
import torch
from test_backbones import TRAINED
from test_docs import examples
from tiny import SEGMENTATION

import fedcss

ANCHORED = examples("plugins/strategies.md", "python")[0]
IMPORTS = """
import torch
from fedcss import InputError, learning
from fedcss.method.classification.networks import ClassificationMethod
from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.strategies.finetune import Finetune, FinetuneClassifier
from fedcss.strategies.plop import PLOP
"""
SEGMENTING = SEGMENTATION | {"training": {"rounds": 1, "updates": 2, "batch_size": 4}}


def scenario(folder, base, source, *, steps=None, **changes):
    """With the source as its plug-in, and perhaps only the first steps."""
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(IMPORTS + textwrap.dedent(source))
    north = base["sites"]["north"]
    sites = {"north": north | {"arrivals": north["arrivals"][:steps]}} if steps else base["sites"]
    return tiny.write(folder, base, strategy={"name": "mine.py"}, sites=sites, **changes)


def run(path):
    (result,) = fedcss.run(path, path.parent / "runs", backend="serial", progress=False)
    return result


def subclass(parent, body):
    return f"class Mine({parent}):\n" + textwrap.indent(textwrap.dedent(body), "    ")


RAISES = "def objective(self, batch):\n    raise InputError(f'reached at {batch.step.index}')\n"
TASKS = [(SEGMENTING, "Finetune"), (TRAINED, "FinetuneClassifier")]


@pytest.mark.parametrize(("base", "parent"), TASKS)
def test_a_strategy_that_does_not_distil_has_its_objective_used_from_step_0(tmp_path, base, parent):
    run(scenario(tmp_path / "cached", base, subclass(parent, "pass"), steps=1))
    with pytest.raises(fedcss.InputError, match="reached at 0"):
        run(scenario(tmp_path, base, subclass(parent, RAISES), steps=1))


@pytest.mark.parametrize(("base", "parent"), TASKS)
def test_an_objective_that_would_never_run_is_refused(tmp_path, base, parent):
    source = subclass(parent, "distils = True\n" + RAISES)
    with pytest.raises(fedcss.InputError, match="objective would never run"):
        fedcss.check(scenario(tmp_path, base, source, steps=1))


def test_check_and_run_say_that_step_0_uses_first_objective(tmp_path, capsys):
    path = scenario(tmp_path, SEGMENTING, ANCHORED)
    assert any("first_objective" in remark for remark in fedcss.check(path)[0].remarks)
    fedcss.run(path, tmp_path / "runs", backend="serial")
    assert "first_objective" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("parent", "body", "cause"),
    [
        ("Finetune", "def objectve(self, batch): ...", "did you mean objective"),
        ("Finetune", "distills: bool = True", "did you mean distils"),
        ("Finetune", "def training_step(self, batch): ...", "nothing calls its training_step"),
        ("Finetune", "def loss(self, batch): ...", "loss"),
        ("Finetune", "def quota(self, step): ...", "only of a ClassificationMethod"),
        ("Finetune", "def quantiles(self): return [0.5]", "needs `distils = True`"),
        ("Finetune", "def check(self, settings): raise InputError('not so')", "not so"),
        ("Finetune", "downloads = Finetune.uploads[0]", "must declare a tuple of kinds"),
        ("Finetune", "uploads = Finetune.uploads[0]", r"as in `uploads = \(KIND,\)`"),
        ("PLOP", "def pod_loss(self, batch): ...", "pod_loss would never run"),
        ("FinetuneClassifier", "def before_round(self, *_): ...", "only of a SegmentationMethod"),
        ("FinetuneClassifier", "def quota(self, step): return 3", "derive it from Rehearsal"),
    ],
)
def test_a_hook_that_nothing_would_call_is_refused(tmp_path, parent, body, cause):
    base = TRAINED if "Classifier" in parent else SEGMENTING
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(scenario(tmp_path, base, subclass(parent, body), steps=1))


def test_helpers_and_keys_of_a_users_own_are_accepted(tmp_path):
    body = """
        objectives: int = 2
        def my_loss(self, batch): return self.objectives * self.first_objective(batch)
        def objective(self, batch): return self.my_loss(batch)
        def describe(self): return "mine"
    """
    (plan,) = fedcss.check(scenario(tmp_path, SEGMENTING, subclass("Finetune", body), steps=1))
    assert [remark for remark in plan.remarks if "hook" in remark] == [
        "the strategy's method describe is not a hook, so fedcss does not call it"
    ]


ADDS = """
    def build(self, settings, classes, *, load):
        network = super().build(settings, classes, load=load)
        network.extra = torch.nn.Linear(1, 1)
        network.gain = torch.nn.Parameter(torch.zeros(1))
        torch.nn.init.zeros_(network.extra.bias)
        return network

    def objective(self, batch):
        network = batch.network
        return self.first_objective(batch) + (network.extra(network.gain) - 9).square().sum()
"""


@pytest.mark.parametrize(("base", "parent"), TASKS)
def test_what_a_strategy_adds_to_the_network_is_trained(tmp_path, base, parent):
    model = tiny.model_of(run(scenario(tmp_path, base, subclass(parent, ADDS), steps=1)))
    assert model["extra.bias"] > 0
    assert not torch.equal(model["gain"], torch.zeros(1))


BUILDS = """
def build(self, settings, classes, *, load):
    network = super().build(settings, classes, load=load)
    {}
    return network
"""


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (BUILDS.format("network.encoder.a = torch.nn.Linear(1, 1)"), "encoder that is frozen"),
        (BUILDS.format("network.a = torch.nn.Linear(1, 1 + len(classes))"), "to suit the classes"),
        (
            "def before_round(self, network, *_): network.a = torch.nn.Linear(1, 1)",
            "add it in build",
        ),
        (
            BUILDS.format(
                "network.__class__ = type('N', (learning.Segmenter,), {'forward': lambda s, x: x})"
            ),
            "override decode",
        ),
    ],
)
def test_an_addition_that_would_not_be_trained_or_used_is_refused(tmp_path, body, cause):
    frozen = {"encoder_rate_factor": 0}
    path = scenario(tmp_path, SEGMENTING, subclass("Finetune", body), training=frozen)
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(path)


def test_a_users_own_statistics_may_declare_their_uploads(tmp_path):
    source = """
    from fedcss.core.payloads import added, per_class_kind
    from fedcss.method.classification.base import StatisticsMethod

    class Sums(StatisticsMethod):
        uploads = (per_class_kind("sums", ["sum"]),)

        def summarise(self, features, settings): return {"sum": features.sum(0)}
        def join(self, summaries): return added(summaries)
        def score(self, features, summary): return features @ summary["sum"] / summary["sum"].norm()
    """
    base = tiny.CLASSIFICATION | {"data": TRAINED["data"], "privacy": {"min_count": 1}}
    assert "sums" in set(run(scenario(tmp_path, base, source)).messages.kind)
