"""What every strategy owes: it learns, sends what it declares, resumes, and ignores the backend."""

import pytest
import tiny

import fedcss
from fedcss.engine.loop import Federation
from fedcss.engine.plan import strategy_of
from fedcss.experiment.planning import lookup

pytestmark = pytest.mark.long

SITES = {
    "segmentation": {
        "north": {
            "select": {"source": "A"},
            "arrivals": [
                {"step": 0, "classes": ["polyp", "bleeding"]},
                {"step": 1, "classes": ["ulcer"]},
            ],
        },
        "south": {
            "select": {"source": "B"},
            "arrivals": [{"step": 0, "classes": ["bleeding"]}, {"step": 1, "classes": ["tumour"]}],
        },
    },
    "classification": {
        "north": {
            "select": {"source": "A"},
            "arrivals": [
                {"step": 0, "classes": ["nevus", "angioma"]},
                {"step": 1, "classes": ["melanoma"]},
            ],
        },
        "south": {
            "select": {"source": "B"},
            "arrivals": [
                {"step": 0, "classes": ["nevus", "angioma"]},
                {"step": 1, "classes": ["keratosis"]},
            ],
        },
    },
}
OPTIONS = {
    "replay": {"generator": "exemplars", "per_class": 2},
    "loss": "san_ce",
    "background_weight": 0.3,
    "features": 64,
    "penalty": 0.001,
    "memory": 16,
    "balanced_rounds": 1,
}
CASES = {f"{one.task}-{name}": (name, one) for name, one in lookup.strategies()}


def scenario(folder, case):
    """One new class a site, which the other site does not label."""
    name, strategy = CASES[case]
    options = {key: value for key, value in OPTIONS.items() if key in strategy.model_fields}
    document = tiny.SEGMENTATION | {
        "name": case,
        "task": strategy.task,
        "data": {"format": "synthetic", "images": 120, "sources": 2, "image_size": 32},
        "sites": SITES[strategy.task],
        "strategy": {"name": name, **options},
        "training": {
            "rounds": 3,
            "updates": 14,
            "batch_size": 6,
            "learning_rate": 0.01,
            "later": {"rounds": 1, "updates": 2},
        },
        "model": tiny.SEGMENTATION["model"] | {"layers": 4, "head_width": 16},
        "aggregation": {"name": "fedavg"},
        "privacy": {"min_count": 2},
        "evaluation": {"every": 1},
    }
    return tiny.write(folder / case, document)


@pytest.fixture(scope="module")
def on_ray(tmp_path_factory):
    """All of them in one simulation, with a cache that the serial runs do not share."""
    folder = tmp_path_factory.mktemp("contract")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDCSS_CACHE", str(folder / "cache"))
        results = fedcss.run(
            [scenario(folder, case) for case in CASES], folder / "runs", progress=False
        )
    return {result.name: result for result in results}


@pytest.mark.parametrize("case", CASES)
def test_the_contract(case, on_ray, tmp_path, monkeypatch):
    path, commit = scenario(tmp_path, case), Federation._publish
    struck = set()

    def fail_once_in_each_steps_last_round(federation, model):
        """After the sites have done their work, so that they must repeat it."""
        stage = federation.stages[len(federation.journal.entries)]
        if (
            stage.kind == "round"
            and stage.round + 1 == federation.rounds(stage.step)
            and stage not in struck
        ):
            struck.add(stage)
            raise KeyboardInterrupt
        commit(federation, model)

    monkeypatch.setattr(Federation, "_publish", fail_once_in_each_steps_last_round)
    while True:
        try:
            (result,) = fedcss.run(path, tmp_path / "runs", backend="serial", progress=False)
            break
        except KeyboardInterrupt:
            continue
    assert struck
    assert tiny.outputs(result.path) == tiny.outputs(on_ray[case].path)

    settings = fedcss.load_scenario(path)
    declared = {kind.name: set(kind.fields) for kind in strategy_of(settings).uploads}
    sent = result.messages.query("receiver == 'server' and kind != 'evaluation'")
    assert set(sent.kind) == set(declared)
    assert all(set(row.fields.split()) <= declared[row.kind] for row in sent.itertuples())

    last_round = result.rounds.groupby(["step", "site", "class", "metric"]).value.last()
    assert len(last_round) and last_round.to_dict().items() <= result.scores.items()

    first = result.metrics.query("step == 0 and site == 'all' and `class` == 'new'").set_index(
        "metric"
    )
    if settings.task == "segmentation":
        assert first.value["miou"] > 15  # Lesions alone, for which an untrained model gets about 5.
    else:
        assert first.value["mean_class_recall"] > 1.25 * 100 / (4 if "joint" in case else 2)
