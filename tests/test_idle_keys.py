"""A key that changes nothing is refused if the user set it, and dropped if it was left over."""

import pytest
import yaml
from tiny import CLASSIFICATION, SEGMENTATION

import fedcss
from fedcss.scenario.settings import Training

RIDGE = {"strategy": {"name": "ridge"}, "model": CLASSIFICATION["model"], "training": {}}


def check(folder, document, overrides=None):
    (path := folder / "study.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return [plan.scenario for plan in fedcss.check(path, overrides)]


@pytest.mark.parametrize(
    ("document", "key", "value"),
    [
        (SEGMENTATION | RIDGE, "training.rounds", 3),
        (SEGMENTATION | RIDGE, "retain", True),
        (CLASSIFICATION, "aggregation.name", "median"),
        (CLASSIFICATION, "labelling", "disjoint"),
        (CLASSIFICATION, "evaluation.severities", [2]),
        (CLASSIFICATION | {"sites": {"count": 2}}, "sites.alpha", 0.1),
        (CLASSIFICATION | {"privacy": {"dp": {"epsilon": 1}}}, "privacy.dp.clip", 2),
        (CLASSIFICATION | {"strategy": {"name": "lwf"}}, "model.layers", 2),
        (CLASSIFICATION | {"strategy": {"name": "lwf"}}, "training.dice_weight", 1),
        (SEGMENTATION, "model.layers", 2),
        (SEGMENTATION, "training.views", 2),
        (SEGMENTATION | {"strategy": {"name": "mib"}}, "strategy.noise_std", 0.5),
        (
            SEGMENTATION | {"strategy": {"name": "mib"}, "sites": {"count": 2}},
            "strategy.distillation",
            1,
        ),
    ],
)
@pytest.mark.parametrize("way", ["file", "override", "sweep"])
def test_a_key_without_effect_is_refused(tmp_path, document, key, value, way):
    check(tmp_path, document)
    overrides = {"file": None, "override": {key: value}, "sweep": {f"sweep.{key}": [value]}}[way]
    if way == "file":
        (tmp_path / "parent.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
        document = {"extends": "parent.yaml", key: value}
    with pytest.raises(fedcss.InputError, match=f"{key.partition('.')[0]}.*: changes nothing, as"):
        check(tmp_path, document, overrides)


@pytest.mark.parametrize(
    "overrides", [{"strategy.name": "ridge"}, {"sweep.strategy.name": ["ridge", "mib"]}]
)
def test_keys_left_over_from_another_strategy_are_dropped(tmp_path, overrides):
    ridge, *others = check(tmp_path, SEGMENTATION, overrides)
    assert (ridge.training, ridge.model.head_width) == (Training(), 256)
    assert all(other.training.rounds == 2 for other in others)


def test_an_override_serves_the_swept_strategies_that_can_use_it(tmp_path):
    overrides = {"sweep.strategy.name": ["gmm", "lwf"], "training.rounds": 3}
    assert [one.training.rounds for one in check(tmp_path, CLASSIFICATION, overrides)] == [10, 3]


def test_a_sweep_that_would_repeat_a_run_under_two_names_is_refused(tmp_path):
    overrides = {"sweep.strategy.name": ["gmm", "lwf"], "sweep.training.rounds": [1, 2]}
    with pytest.raises(fedcss.InputError, match="training: changes nothing, as gmm trains no"):
        check(tmp_path, CLASSIFICATION, overrides)


def test_a_plug_in_keeps_the_keys_that_it_inherits_and_those_that_it_reads(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from fedcss.strategies import icarl\nclass Mine(icarl.ICaRL):\n    pass\n"
    )
    document = CLASSIFICATION | {"strategy": {"name": "icarl", "memory": 500}}
    swept = check(tmp_path, document, {"sweep.strategy.name": ["icarl", f"{tmp_path}/mine.py"]})
    assert [one.strategy.memory for one in swept] == [500, 500]
    (tmp_path / "reader.py").write_text(
        "from fedcss.strategies import ncm\nclass Mine(ncm.NCM):\n"
        "    def rounds(self, settings, step):\n        return settings.training.rounds\n"
    )
    document = CLASSIFICATION | {"strategy": {"name": "reader.py"}, "training": {"rounds": 2}}
    assert check(tmp_path, document)[0].training.rounds == 2
