import re
import subprocess
import sys

import pytest
import tiny
from tiny import CLASSIFICATION, SEGMENTATION

import fedcss
from fedcss.engine.plan import strategy_of
from fedcss.experiment.planning.drafts import drafts, extended_document
from fedcss.experiment.planning.lookup import shipped_scenarios
from fedcss.experiment.planning.validation import validate
from fedcss.scenario.population import list_sites
from fedcss.scenario.schema import Population
from fedcss.scenario.timeline import build_steps, timeline_problems

EVERYTHING_WRONG = """\
task: segmentation
data: {format: edd2020, root: nowhere}
sites:
  north:
    select: {source: AJ}
    arrivals: [{step: 0, classes: [BE, polpy]}]
  south: {select: {source: B}}
model: {backbone: test_resnet, pretrained: false}
strategy: {name: plop, replay: {per_clas: 3}}
training: {round: 3, batch_size: one}
resources: {cpus_per_site: 9999}
"""


def names(path, overrides=None):
    return [plan.scenario.name for plan in fedcss.check(path, overrides)]


@pytest.mark.parametrize("verb", ["check", "run"])
def test_a_bad_scenario_exits_2_with_all_its_errors_before_anything_is_written(tmp_path, verb):
    (tmp_path / "bad.yaml").write_text(EVERYTHING_WRONG)
    ended = tiny.command(verb, "bad.yaml", cwd=tmp_path)
    assert ended.returncode == 2
    expected = [
        "strategy.replay.per_clas: unknown key 'per_clas'; did you mean 'per_class'?",
        "training.batch_size: Input should be a valid integer",
        "training.round: unknown key 'round'; did you mean 'rounds'?",
        "sites.north.arrivals.0.classes: unknown class 'polpy'; did you mean 'polyp'?",
        "sites.south.arrivals: a site needs at least one arrival",
        "resources.cpus_per_site: asks for 9999",
        f"data.root: there is no folder {tmp_path / 'nowhere'}",
    ]
    for line, start in zip(ended.stderr.splitlines(), expected, strict=True):
        assert line.startswith(f"error: bad.yaml: {start}")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.yaml"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"strategy.name": "gmm"}, "strategy.name: unknown strategy 'gmm'; choose from acs"),
        ({"strategy.name": "mob", "sites.east.arrivals": []}, "needs at least one arrival"),
        ({"strategy": None}, "strategy: expected keys and values"),
        ({"data.format": "ham10000"}, "data.format: unknown data format 'ham10000'"),
        ({"sites.north.select.source": "Z"}, "select.source: unknown value 'Z'; choose from A, B"),
        ({"sites.north.select": {"sorce": "A"}}, "unknown column 'sorce'; did you mean 'source'"),
        ({"sites.north.select.source": "B"}, "north, south claim the same images"),
        ({"sites.east.arrivals.1.step": 4}, "nothing arrives at step 2"),
        ({"sites.south.leaves": 1}, "sites.south.arrivals.1.step: the site is not there"),
        ({"sites.east.arrivals.7.step": 1}, "there is no '7' to set"),
        ({"sites": {"count": 3, "protocol": "x"}}, "sites.protocol"),
        ({"sites": {}}, "sites: "),
        ({"training.learning_rate": float("nan")}, "learning_rate: Input should be a finite"),
        ({"resources.gpus_per_site": 1}, "resources.gpus_per_site: asks for 1, but"),
        ({"model": {"backbone": "resnet51"}}, "unknown timm model 'resnet51'; did you mean"),
        ({"model": {"backbone": "mine.py"}}, "code goes in model.network"),
        ({"model": {"backbone": "a.pth", "architecture": "resnet18"}}, "there is no file"),
        ({"data": {"format": "edd2020", "root": "${UNSET_HERE}"}}, "UNSET_HERE is not set"),
        ({"sweep.seed": 3}, "sweep.seed: expected a list"),
    ],
)
def test_a_mistake_is_named_with_its_key(tmp_path, overrides, message):
    with pytest.raises(fedcss.InputError) as caught:
        fedcss.check(tiny.write(tmp_path, SEGMENTATION), overrides)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: the key 'seed' is given twice"),
        ("task: [", "line 1"),
        ("", "expected a scenario's keys"),
        ("sites: &loop [*loop]", "nested too deeply"),
    ],
)
def test_broken_yaml_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "broken.yaml").write_text(text)
    with pytest.raises(fedcss.InputError, match=f"broken.yaml: {message}"):
        fedcss.check(tmp_path / "broken.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_does_not_guess_types(tmp_path, encoding):
    path = tiny.write(tmp_path, SEGMENTATION)
    text = path.read_text().replace("north:", "no:").replace("south:", "007:")
    text = text.replace("rounds: 2", "learning_rate: 1e-4").replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    scenario = fedcss.load_scenario(path)
    assert list(scenario.sites) == ["no", "007", "east"]
    assert scenario.training.learning_rate == 1e-4


def test_a_path_starts_at_its_file_unless_it_is_an_override(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tiny.write(tmp_path / "sub", SEGMENTATION, data={"format": "edd2020", "root": "frames"})
    with pytest.raises(fedcss.InputError, match=f"no folder {tmp_path}/sub/frames"):
        fedcss.check(path)
    with pytest.raises(fedcss.InputError, match=f"no folder {tmp_path}/other"):
        fedcss.check(path, {"data.root": "other"})


def test_a_sweep_is_a_product_with_readable_names_and_an_override_pins_it(tmp_path):
    strategy = {"name": "plop", "pod": 0}
    sweep = {"seed": [0, 1], "strategy.name": ["mib", "plop"]}
    path = tiny.write(tmp_path, SEGMENTATION, sweep=sweep, strategy=strategy)
    assert names(path) == [f"tiny+seed={s}+strategy={m}" for s in (0, 1) for m in ("mib", "plop")]
    assert names(path, {"seed": 5}) == ["tiny+seed=5+strategy=mib", "tiny+seed=5+strategy=plop"]
    assert names(path, {"sweep": None, "name": "mine", "seed": 3}) == ["mine"]
    assert fedcss.check(path)[1].scenario.strategy.pod == 0


def test_two_different_runs_cannot_share_a_name(tmp_path):
    paths = [tiny.write(tmp_path / str(seed), CLASSIFICATION, seed=seed) for seed in (0, 1)]
    assert names([paths[0], paths[0].parent]) == ["tiny-skin"]
    with pytest.raises(fedcss.InputError, match="a different run is also named 'tiny-skin'"):
        fedcss.check(paths)


@pytest.mark.parametrize(("name", "path"), shipped_scenarios().items())
def test_a_shipped_scenario_is_valid(name, path, monkeypatch):
    """Without its data, and for one seed of a sweep."""
    monkeypatch.setenv("FEDCSS_DATA", "/data")
    document, provenance = extended_document(path)
    assert document["description"]
    document["sweep"] = {
        k: v[:1] if "seed" in k else v for k, v in document.get("sweep", {}).items()
    }
    for draft in drafts(name, document, path.parent, {}, provenance):
        scenario, problems = validate(draft)
        assert (scenario.name.partition("+")[0], problems) == (name, [])
        known, sites = (
            scenario.data.class_names(scenario.task) or list(map(str, range(40))),
            scenario.sites,
        )
        sites = list_sites(sites, known, 0) if isinstance(sites, Population) else sites
        assert not list(timeline_problems(sites, scenario.task, known))
        steps = build_steps(sites, scenario.task)
        assert not list(strategy_of(scenario).conflicts(scenario, steps))
        if not scenario.model.file:
            scenario.strategy.check(scenario)


def test_a_scenario_extends_another_and_sweeps_named_cases(tmp_path):
    tiny.write(tmp_path, SEGMENTATION)
    (path := tmp_path / "child.yaml").write_text(
        "extends: scenario-under-test.yaml\ntraining.rounds: 7\n"
        "sweep: {endocss: {without: {strategy.replay: null, strategy.loss: ce}, with: {}}}"
    )
    off, on = (plan.scenario for plan in fedcss.check(path))
    assert (off.name, off.strategy.replay, off.strategy.loss) == (
        "child+endocss=without",
        None,
        "ce",
    )
    assert (on.training.rounds, on.training.updates, on.strategy.loss) == (7, 2, "san_ce")
    assert fedcss.load_scenario(path, {"endocss": "with"}) == on
    path.write_text("extends: child.yaml")
    with pytest.raises(fedcss.InputError, match="in a circle"):
        fedcss.check(path)


@pytest.mark.parametrize(
    ("text", "limit"),
    [("a: " + "[" * 40 + "]" * 40, "32 levels"), ("#" * 4_000_001, "at most 4,000,000 bytes")],
    ids=["nesting", "size"],
)
def test_a_scenario_beyond_a_limit_is_refused(tmp_path, text, limit):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(fedcss.InputError, match=limit):
        fedcss.check(tmp_path / "s.yaml")


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["check", "demo-endoscopy"]])
def test_quick_commands_import_nothing_heavy(arguments):
    line = [sys.executable, "-X", "importtime", "-m", "fedcss", *arguments]
    ended = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in ended.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "flwr", "pandas", "timm"}


def test_an_override_of_a_whole_group_keeps_a_swept_key_inside_it(tmp_path):
    path = tiny.write(tmp_path, SEGMENTATION, sweep={"strategy.replay.per_class": [1, 2]})
    plans = fedcss.check(path, {"strategy.replay": {"generator": "exemplars"}})
    assert [plan.scenario.strategy.replay.per_class for plan in plans] == [1, 2]


def test_check_shows_the_arrivals_and_what_is_left_out(tmp_path):
    path = tiny.write(tmp_path, CLASSIFICATION, privacy={"min_count": 20})
    said = tiny.command("check", path, "--set", "sites.south.share=0.5").stdout
    (plan,) = fedcss.check(path)
    nevi = sum("nevus" in one.classes for one in plan.arriving("north", plan.steps[0]).examples)
    assert f"nevus {nevi}" in said
    assert re.search(r"belong to no site, and are not used: (98|100|102)\n", said)
    assert "withheld, with fewer than 20 groups: nevus at south (step 1)" in said
