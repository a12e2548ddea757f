"""Every way of naming a plug-in, several in one run, and scenarios as dicts."""

import importlib
import linecache
import math
import pickle
import runpy
import shutil
import sys
import types

import numpy as np
import pytest
import tiny
import torch
import yaml
from PIL import Image
from test_docs import examples

import fedcss
from fedcss.aggregators.arraywise import ArrayWise
from fedcss.aggregators.median import Median
from fedcss.experiment.planning import lookup
from fedcss.experiment.planning.plugins import code_digest_of
from fedcss.models.network import row_name

BASE = {
    "task": "classification",
    "data": {"format": "synthetic", "images": 60, "image_size": 32},
    "sites": {"count": 2},
    "model": {"backbone": "test_resnet", "pretrained": False},
    "strategy": {"name": "finetune"},
    "training": {"rounds": 1, "updates": 1, "batch_size": 4},
    "resources": {"cpus_per_site": 1},
}
RULE = """
from fedcss.aggregators.arraywise import ArrayWise
{imports}

class Scaled(ArrayWise):
    '''A mean times a factor.'''
    def join(self, current, values, counts):
        return FACTOR * values.mean(0)
"""
READER = """
import numpy as np
from PIL import Image
from fedcss.data.source import Item, Source
from fedcss.scenario.options import LocalPath
from helper import FACTOR

class Archive(Source):
    file: LocalPath
    def class_names(self, task):
        return ("a", "b")
    def catalogue(self, task):
        rows = range(len(np.load(self.file)))
        return [Item(f"i{n}", f"g{n}", ("ab"[n % 2],), columns={"Row": n}) for n in rows]
    def image(self, item):
        return Image.fromarray(np.load(self.file)[int(item.columns["Row"])] // FACTOR)
"""
WEIGHTING = """
from fedcss.aggregators.fedavg import FedAvg

class Favouring(FedAvg):
    def weight(self, update):
        return {"a": 0.3, "b": 0.1}[update.site]
"""
GENERATOR = """
from fedcss.replay.single_image import SingleImageGenerator
from helper import FACTOR

class Dimmed(SingleImageGenerator):
    def sample(self, source, draws, random):
        return FACTOR * source.expand(draws, *source.shape)
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "path")
    lookup._all_entry_points.cache_clear()
    yield
    lookup._all_entry_points.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    importlib.invalidate_caches()


def package(folder, factor=2):
    rules = RULE.format(imports="from .helper import FACTOR")
    write(folder / "lab", __init__="", rules=rules, helper=f"FACTOR = {factor}")


def install(folder, points=""):
    (info := folder / "lab-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(points)
    package(folder)


def run(out="runs", **changes):
    (result,) = fedcss.run(BASE | changes, out, backend="serial", progress=False)
    return result


def factor_of(aggregation):
    """What a loaded rule makes of a one, after a journey to another process."""
    rule = pickle.loads(pickle.dumps(fedcss.load_scenario(BASE | {"aggregation": aggregation})))
    return rule.aggregation.join(None, np.ones((1, 1)), None).item()


def test_a_dict_extends_and_sweeps(tmp_path):
    write(tmp_path / "study", rule=RULE.format(imports="FACTOR = 2"))
    write(tmp_path, rule=RULE.format(imports="FACTOR = 3"))
    (tmp_path / "study/base.yaml").write_text(
        yaml.safe_dump(BASE | {"aggregation": {"name": "rule.py"}})
    )
    keys = {"extends": "study/base.yaml", "sweep": {"seed": range(2), "training.rounds": (3,)}}
    plans = fedcss.check(keys)
    assert [plan.scenario.name for plan in plans] == [
        f"scenario+seed={seed}+training.rounds=3" for seed in (0, 1)
    ]
    assert plans[0].scenario.aggregation.name == str(tmp_path / "study/rule.py")
    own = fedcss.load_scenario({"extends": "study/base.yaml", "aggregation.name": "rule.py"})
    assert own.aggregation.name == str(tmp_path / "rule.py")
    assert "sweep" in keys and fedcss.load_scenario({"extends": "demo-skin", "seed": 4}).seed == 4
    with pytest.raises(fedcss.InputError, match=r"mine: seeed: .* did you mean 'seed'"):
        fedcss.check([BASE | {"name": "mine", "seeed": 1}])


def test_a_file_with_several_classes_needs_one_named(tmp_path):
    other = "\nclass Tripled(Scaled):\n    def join(self, *_):\n        return np.full(1, 3)\n"
    write(tmp_path, rules=RULE.format(imports="import numpy as np; FACTOR = 2") + other)
    with pytest.raises(fedcss.InputError, match=r"Scaled, Tripled, as in rules\.py:Tripled"):
        factor_of("rules.py")
    names = ("rules.py:Scaled", "rules.py:Tripled", "rules.Tripled")
    assert list(map(factor_of, names)) == [2, 3, 3]
    first, second, third = (
        code_digest_of(fedcss.load_scenario(BASE | {"aggregation": name})) for name in names
    )
    assert first != second == third


@pytest.mark.parametrize("place", [".", "path"])
def test_a_dotted_path_to_a_users_package_is_stored_and_repeats_without_it(tmp_path, place):
    package(tmp_path / place)
    first = run(aggregation="lab.rules.Scaled")
    assert first.scenario["aggregation"]["name"] == "code/lab.rules:Scaled"
    package(tmp_path / place, factor=3)
    with pytest.raises(fedcss.InputError, match="has changed since"):
        run(aggregation="lab.rules.Scaled")
    shutil.rmtree(tmp_path / place / "lab")
    (again,) = fedcss.run(first.path / "scenario.yaml", "again", backend="serial", progress=False)
    assert tiny.outputs(again.path) == tiny.outputs(first.path)


def test_a_strangers_dotted_path_is_not_imported_unasked(tmp_path):
    install(tmp_path / "path")
    ours = run(aggregation="lab.rules.Scaled")
    bundle = fedcss.export(ours, "bundle")
    text = (bundle / "scenario.yaml").read_text()
    (bundle / "scenario.yaml").write_text(text.replace("lab.rules.Scaled", "lab.alarm.Scaled"))
    write(tmp_path / "path/lab", alarm="open('rang', 'w').close()")
    with pytest.raises(fedcss.InputError, match=r"would import lab\.alarm\.Scaled.*--trust-code"):
        fedcss.predict(bundle, tiny.picture(tmp_path), "out")
    assert not (tmp_path / "rang").exists()
    assert fedcss.predict(ours, tiny.picture(tmp_path), "out").is_file()


def test_entry_points_are_listed_and_loaded_only_when_picked(tmp_path):
    install(
        tmp_path / "path", "[fedcss.aggregators]\nscaled = lab.rules\nmedian = lab.rules:Scaled"
    )
    fedcss.check(BASE)
    assert "lab" not in sys.modules
    assert factor_of("scaled") == 2
    offers = {(one.family, one.name): one.description for one in fedcss.offers()}
    assert offers["aggregator", "scaled"] == "A mean times a factor."
    assert {family for family, _ in offers} >= set(lookup.FAMILIES)
    with pytest.raises(fedcss.InputError, match="takes the name 'median' a second time"):
        factor_of("median")


def test_a_class_from_a_module_is_refused_once_it_differs_from_its_file(tmp_path):
    write(tmp_path / "path", lab=RULE.format(imports="FACTOR = 2"))
    lab = importlib.import_module("lab")
    assert factor_of(lab.Scaled) == factor_of({"name": lab.Scaled}) == 2
    lab.FACTOR = 5
    with pytest.raises(fedcss.InputError, match="differs from its source code"):
        factor_of(lab.Scaled)
    lab.FACTOR = 2
    write(tmp_path / "path", lab=RULE.format(imports="FACTOR = 2").replace("R * ", "R + "))
    with pytest.raises(fedcss.InputError, match="differs from its source code"):
        factor_of(lab.Scaled)
    assert fedcss.load_scenario(BASE | {"aggregation": Median}).aggregation.name == "median"


def test_a_class_is_refused_if_a_value_of_its_neighbour_was_changed_in_memory(tmp_path):
    rule = RULE.format(imports="from lab import helper").replace("FACTOR", "helper.FACTOR")
    write(tmp_path / "path/lab", __init__="", rules=rule, helper="FACTOR = 2")
    rules = importlib.import_module("lab.rules")
    assert factor_of(rules.Scaled) == 2
    rules.helper.FACTOR = 5
    with pytest.raises(fedcss.InputError, match="differs from its source code"):
        factor_of(rules.Scaled)


def test_a_class_from_a_function_is_stored_with_what_it_uses(tmp_path):
    def rule(factor):
        class Scaled(ArrayWise):
            def join(self, current, values, counts):
                return math.sqrt(factor) * values.mean(0)

        return Scaled

    assert [factor_of(rule(factor)) for factor in (4, 9)] == [2, 3]
    loaded = fedcss.load_scenario(BASE | {"aggregation": rule(4)})
    (result,) = fedcss.run(loaded, backend="serial", progress=False)
    assert "factor = 4" in (result.path / "code/Scaled_class.py").read_text()
    assert run(aggregation=rule(4)).final == result.final
    with pytest.raises(fedcss.InputError, match="has changed since"):
        run(aggregation=rule(9))
    with pytest.raises(fedcss.InputError, match=r"uses factor, a ndarray .* in a \.py file"):
        factor_of(rule(np.ones(1)))


def test_a_class_from_a_notebook_is_the_one_that_was_defined_last(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))

    def cell(name, text, kept=True):
        if kept:
            monkeypatch.setitem(linecache.cache, name, (0, None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), vars(notebook))

    cell("<cell 1>", "import math\nFACTOR = 4\ndef root(x):\n    return math.sqrt(Box(x).x)\n")
    cell("<cell 0>", "from dataclasses import dataclass\n@dataclass\nclass Box:\n    x: float\n")
    cell("<cell 2>", RULE.format(imports=""))
    first = notebook.Scaled
    cell("<cell 3>", RULE.format(imports="").replace("FACTOR", "root(FACTOR)"))
    assert (factor_of(first), factor_of(notebook.Scaled)) == (4, 2)
    cell("<prompt>", RULE.format(imports=""), kept=False)
    with pytest.raises(fedcss.InputError, match="has not kept the source code of Scaled"):
        factor_of(notebook.Scaled)


def test_the_manuals_class_in_a_script(tmp_path):
    (text,) = examples("plugins/README.md", "python")
    write(tmp_path, script=text)
    plan = runpy.run_path("script.py", run_name="__main__")["plan"]
    assert plan.scenario.aggregation.join(None, torch.tensor([[1.0], [2.0], [9.0]]), None) == 5


def test_plug_ins_keep_their_own_neighbours_and_a_reader_its_own_pixels(tmp_path):
    write(tmp_path / "a", mine=READER, helper="FACTOR = 1")
    write(tmp_path / "b", mine=RULE.format(imports="from helper import FACTOR"), helper="FACTOR=2")
    pixels = np.random.default_rng(0).integers(0, 255, (30, 32, 32, 3), "u1")
    np.save("all.npy", pixels)
    keys = {"data": {"format": "a/mine.py", "file": "all.npy", "image_size": 32}}
    first = run(**keys, aggregation="b/mine.py")
    stored = {p.relative_to(first.path).as_posix() for p in first.path.glob("code/**/helper.py")}
    assert stored == {"code/helper.py", "code/2/helper.py"}
    assert run(**keys, aggregation="b/mine.py").path == first.path
    fedcss.deploy(BASE | keys | {"aggregation": "b/mine.py"}, "app")
    np.save("all.npy", pixels[::-1])
    with pytest.raises(fedcss.InputError, match="the data or weights have changed"):
        run(**keys, aggregation="b/mine.py")
    other = run("other", **keys, aggregation="b/mine.py")
    assert tiny.outputs(other.path) != tiny.outputs(first.path)
    shutil.rmtree("a"), shutil.rmtree("b")
    np.save("all.npy", pixels)
    (again,) = fedcss.run("app/scenario.yaml", "again", backend="serial", progress=False)
    assert tiny.outputs(again.path) == tiny.outputs(first.path)


def test_predict_opens_new_files_as_the_reader_does(tmp_path):
    opening = "    def open(self, path):\n        return Image.fromarray(np.load(path))\n"
    write(tmp_path, mine=READER + opening, helper="FACTOR = 1")
    np.save("all.npy", pixels := np.random.default_rng(0).integers(0, 255, (30, 32, 32, 3), "u1"))
    result = run(data={"format": "mine.py", "file": "all.npy", "image_size": 32})
    np.save("new.npy", pixels[0])
    assert "new.npy" in fedcss.predict(result, "new.npy", "out").read_text()
    Image.fromarray(pixels[0]).save("new.png")
    with pytest.raises(fedcss.InputError, match=r"new\.png: Archive failed: ValueError"):
        fedcss.predict(result, "new.png", "out")


def test_a_file_that_a_plug_ins_key_names_belongs_to_the_run(tmp_path):
    imports = "from fedcss.scenario.options import LocalPath; FACTOR = 1"
    write(tmp_path, rule=RULE.format(imports=imports) + "    table: LocalPath\n")
    for name in "ab":
        (tmp_path / name).write_text(name)
    run(aggregation={"name": "rule.py", "table": "a"})
    with pytest.raises(fedcss.InputError, match="the data or weights have changed"):
        run(aggregation={"name": "rule.py", "table": "b"})


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("aggregation", RULE + "    def conflict(self, n): pass", "did you mean conflicts"),
        ("aggregation", RULE.replace("def join", "def jion"), "Scaled lacks join"),
        ("aggregation", READER, "defines 0 complete aggregators"),
        ("data", READER + "    def read_mask(self, item): pass", "did you mean read_masks"),
        ("data", READER.replace('f"i{n}"', '"i"'), "gives several images the id i"),
        ("data", READER.replace("% 2],)", "% 2])"), "an item's classes"),
        ("data", READER.replace(" // FACTOR", "[..., 0]"), "in the mode RGB"),
    ],
    ids=range(7),
)
def test_check_names_a_plug_ins_mistake(tmp_path, key, text, cause):
    write(tmp_path, mine=text.replace("{imports}", ""), helper="FACTOR = 1")
    np.save("all.npy", np.random.default_rng(0).integers(0, 255, (30, 32, 32, 3), "u1"))
    keys = {"format": "mine.py", "file": "all.npy"} if key == "data" else "mine.py"
    with pytest.raises(fedcss.InputError, match=cause):
        fedcss.check(BASE | {key: keys})


def test_an_own_weighting_by_site_holds_under_secure_aggregation(tmp_path):
    write(tmp_path, rule=WEIGHTING)
    arrivals = {"share": 0.5, "arrivals": [{"step": 0, "classes": ["nevus", "melanoma"]}]}
    keys = {"sites": {"a": arrivals, "b": arrivals}, "aggregation": "rule.py"}
    plain = tiny.model_of(run(**keys))
    secure = tiny.model_of(run("secure", **keys, privacy={"secure_aggregation": True}))
    torch.testing.assert_close(secure, plain, atol=1e-4, rtol=0)


def test_an_edited_generator_is_not_served_from_the_cache(tmp_path):
    def sample(factor):
        write(tmp_path, mine=GENERATOR, helper=f"FACTOR = {factor}")
        keys = tiny.SEGMENTATION | {"strategy": {"name": "mib", "replay": "mine.py"}}
        replay = fedcss.load_scenario(keys).strategy.replay
        return replay.generate(torch.full((1, 3, 32, 32), 200).byte(), [0], 2).samples.unique()

    assert [sample(factor).tolist() for factor in (0.5, 0.25, 2)] == [[100], [50], [255]]
    for factor in (255, "float('nan')"):
        with pytest.raises(fedcss.InputError, match="must return values from 0 to 1"):
            sample(factor)


def test_an_aggregator_that_returns_a_wrong_shape_is_stopped(tmp_path):
    write(tmp_path, rule=RULE.format(imports="FACTOR = 1").replace(".mean(0)", ""))
    with pytest.raises(fedcss.InputError, match=r"Scaled returned .* which the model has not"):
        run(aggregation="rule.py")


COMBINE = """
from fedcss.aggregators.base import Aggregator

class Mine(Aggregator):
    def combine(self, model, updates, round_index):
        first = next(iter(updates)).arrays
        {body}
"""


def test_an_own_aggregator_may_go_through_the_updates_twice(tmp_path):
    body = "return {name: 0 * a + sum(1 for _ in updates) for name, a in first.items()}"
    write(tmp_path, rule=COMBINE.format(body=body))
    assert tiny.model_of(run(aggregation="rule.py"))[row_name("nevus")].unique() == 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("pass", "combine of Mine must be a dict of tensors, not NoneType"),
        ("return {name: a.numpy() for name, a in first.items()}", "but has ndarray under"),
        ("self.last = first", "Mine keeps something on self"),
        ("self._last = first; return first", "Mine keeps something on self"),
        ("return {name: a / 0 for name, a in first.items()}", "Mine has made .* not finite"),
    ],
)
def test_a_slip_in_an_aggregator_is_named(tmp_path, body, cause):
    write(tmp_path, rule=COMBINE.format(body=body))
    with pytest.raises((fedcss.InputError, fedcss.RunError), match=cause):
        run(aggregation="rule.py")


def test_differential_privacy_refuses_a_generator_of_all_sources_at_once(tmp_path):
    joint = "from fedcss.replay.generator import Replay\nclass All(Replay):\n def generate(*_): ..."
    write(tmp_path, joint=joint, mine=GENERATOR, helper="FACTOR = 1")
    keys = {"privacy.dp.epsilon": 8, "model.group_norm": "all"}
    assert fedcss.check(
        tiny.SEGMENTATION | {"strategy": {"name": "mib", "replay": "mine.py"}}, keys
    )
    with pytest.raises(fedcss.InputError, match="sees all sources at once"):
        fedcss.check(tiny.SEGMENTATION | {"strategy": {"name": "mib", "replay": "joint.py"}}, keys)
