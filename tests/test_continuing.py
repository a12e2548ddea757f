"""A run that goes on from a finished one equals the unbroken longer run, or is refused."""

import shutil
from unittest import mock

import pytest
import tiny
import yaml
from lives import (
    NETWORK,
    SEGMENTATION,
    STATISTICS,
    command,
    differing,
    files_of,
    first_steps,
    go_on,
    hospitals,
    places_in,
    requests_during,
    site,
    without,
)
from pictures_on_disk import scene
from test_docs import examples
from test_released import RELEASED, resume, stopped

import fedcss
from fedcss.engine.site import SiteHost


@pytest.fixture(scope="module")
def shorter(tmp_path_factory):
    return tiny.run(tmp_path_factory.mktemp("shorter"), first_steps(STATISTICS, 2))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return tiny.run(tmp_path_factory.mktemp("whole"), STATISTICS)


def test_it_equals_the_unbroken_run_with_replay_and_distillation(tmp_path):
    original = tiny.run(tmp_path / "shorter", first_steps(SEGMENTATION, 2))
    before = files_of(original.path)
    longer, asked = requests_during(lambda: go_on(tmp_path, SEGMENTATION, original))
    assert not differing(longer, tiny.run(tmp_path / "whole", SEGMENTATION))
    worked = {one for one in asked if one[0] != "evaluate"}
    assert worked == {("remember", 1), ("begin", 2), ("train", 2)}
    assert files_of(original.path) == before


@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": {"name": "icarl", "memory": 12}, "participation": {"dropout": 0.3}},
        {"aggregation": {"name": "fedbn"}},
    ],
)
def test_so_it_does_step_by_step_with_exemplars_or_personal_models(tmp_path, changes):
    base = NETWORK | changes
    run = tiny.run(tmp_path / "1", first_steps(base, 1))
    for count in (2, 3):
        run = go_on(tmp_path / str(count), first_steps(base, count), run)
    assert not differing(run, tiny.run(tmp_path / "whole", base))
    assert [one["steps"] for one in run.summary["origins"]] == [1, 2]


def test_a_stopped_one_resumes_without_the_original_and_is_a_run_like_any(tmp_path, shorter, whole):
    original, answer = shutil.copytree(shorter.path, tmp_path / "original"), SiteHost.answer

    def interrupted(host, request):
        if request.step == 1:
            raise KeyboardInterrupt
        return answer(host, request)

    with mock.patch.object(SiteHost, "answer", interrupted), pytest.raises(KeyboardInterrupt):
        go_on(tmp_path, STATISTICS, original)
    shutil.rmtree(original)
    scenario, out = tiny.write(tmp_path, STATISTICS), tmp_path / "runs"
    assert command("run", scenario, "--from", original, "--out", out).exit_code == 0
    longer = fedcss.Result(out / "tiny-skin")
    assert not differing(longer, whole) and longer.identity == whole.identity
    audits = [fedcss.audit_run(one, ["server"], progress=False) for one in (longer, whole)]
    assert audits[0] == audits[1]
    bundle = fedcss.Result(fedcss.export(longer, tmp_path / "bundle"))
    assert bundle.summary["origins"] == [{"action": "continued", "steps": 2, "kept_split": False}]
    with pytest.raises(fedcss.InputError, match="as in a bundle"):
        go_on(tmp_path / "again", STATISTICS, bundle)


def with_site(name, keys):
    return STATISTICS | {"sites": STATISTICS["sites"] | {name: keys}}


@pytest.mark.parametrize(
    ("longer", "message"),
    [
        (STATISTICS | {"seed": 1}, "seed: differs"),
        (
            STATISTICS | {"data": STATISTICS["data"] | {"split": {"seed": 1}}},
            r"split\.seed: differs",
        ),
        (STATISTICS | {"data": STATISTICS["data"] | {"seed": 1}}, "data: the image .* other files"),
        (STATISTICS | {"evaluation": {"every": 1}}, "evaluation.every: .* set it to null"),
        (first_steps(STATISTICS, 1) | {"name": "fewer"}, "has 1 steps, and the finished run has 2"),
        (with_site("latecomer", site("C", (1, "angioma"))), "latecomer: takes part in step 1"),
        (with_site("north", site("A", (0, "nevus"))), r"north\.arrivals: brought nevus, melanoma"),
        (with_site("north", site("A", (0, "nevus melanoma"), (2, "nevus"))), "been used already"),
        (
            without(with_site("north", site(["A", "C"], (0, "nevus melanoma"))), "latecomer"),
            r"north\.select: changes which images",
        ),
        (without(STATISTICS, "north"), "north: took part in step 0; .* `fedcss withdraw`"),
    ],
)
def test_what_would_change_a_finished_step_is_refused(tmp_path, shorter, longer, message):
    with pytest.raises(fedcss.InputError, match=message):
        go_on(tmp_path, longer, shorter)
    assert not (tmp_path / "runs").exists()


def test_the_original_is_never_the_new_folder(shorter):
    with pytest.raises(fedcss.InputError, match="another name, or another --out"):
        go_on(shorter.path.parents[1], STATISTICS | {"name": "shorter"}, shorter)


def test_each_run_of_a_sweep_finds_its_own_in_a_folder_of_runs(tmp_path, whole):
    sweep, options = {"sweep.seed": [1, 0]}, {"backend": "serial", "progress": False}
    path = tiny.write(tmp_path, first_steps(STATISTICS, 1))
    fedcss.run(path, tmp_path / "first", overrides=sweep, **options)
    options |= {"overrides": sweep, "from_run": tmp_path / "first"}
    longer = fedcss.run(tiny.write(tmp_path, STATISTICS), tmp_path / "then", **options)
    assert [one.summary["origins"][0]["run"] for one in longer] == [
        "shorter+seed=1",
        "shorter+seed=0",
    ]
    assert not differing(longer[1], whole)


def test_when_the_data_grow_no_image_moves_and_no_patient_is_divided(tmp_path):
    original = tiny.run(tmp_path / "first", hospitals(tmp_path / "data", {"west": 15}))
    longer = hospitals(tmp_path / "data", {"west": 15, "east": 12})
    with (tmp_path / "data" / "table.csv").open("a") as table:
        for patient in range(15):
            scene(5000 + patient, 36).save(tmp_path / "data" / f"west-{patient}-again.png")
            table.write(f"west-{patient}-again.png,c,west,west-{patient}\n")
    longer["sites"]["west"]["arrivals"].append({"step": 1, "classes": ["c"]})
    longer["sites"]["east"]["arrivals"] = [{"step": 1, "classes": ["a", "c"]}]
    result = go_on(tmp_path, longer, original)
    was, now = places_in(original), places_in(result)
    assert was.items() <= now.items() and len(now) == 3 * 15 + 2 * 12
    assert len({(name.rpartition("-")[0], part) for name, (_, part) in now.items()}) == 15 + 12
    assert result.summary["origins"][0]["kept_split"]
    arrived = {
        (r["step"], r["site"], r["class"]): int(r["images"]) for r in result.rows("arrivals")
    }
    trained = [name for name, place in now.items() if place == ("west", "train")]
    assert sum(count for (_, at, _), count in arrived.items() if at == "west") == len(trained)
    assert tiny.run(tmp_path, longer).final == result.final
    assert fedcss.audit_run(result, ["holder"], progress=False)["audits"]


def test_runs_of_earlier_versions_continue_where_they_hold_enough(tmp_path, shorter, whole):
    older = shutil.copytree(shorter.path, tmp_path / "older")
    shutil.rmtree(older / "private" / "history")
    (older / "private" / "contents.json").unlink()
    assert not differing(go_on(tmp_path, STATISTICS, older), whole)

    original = resume(stopped("private", tmp_path))
    arrivals = [
        *original.scenario["sites"]["south"]["arrivals"],
        {"step": 2, "classes": "carcinoma"},
    ]
    overrides = {"name": "longer", "sites.south.arrivals": arrivals}
    options = {"overrides": overrides, "backend": "serial", "from_run": original}
    (longer,) = fedcss.run(original.path / "scenario.yaml", tmp_path / "runs", **options)
    assert places_in(longer) == places_in(original)
    assert longer.ledger.step.tolist() == [0, 1, 1, 2]
    assert longer.ledger.epsilon.max() == pytest.approx(8, abs=1e-3)

    with pytest.raises(fedcss.InputError, match=r"a run of fedcss 0\.1"):
        go_on(tmp_path / "oldest", tiny.CLASSIFICATION, RELEASED / "0.1.0")


def test_the_manual_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    longer, own_training = examples("living.md", "yaml")
    (tmp_path / "longer.yaml").write_text(longer)
    assert fedcss.load_scenario(yaml.safe_load(own_training)).at_site("east").training.updates == 30
    for line in "".join(examples("living.md", "sh")).splitlines():
        words = line.split()[1:]
        if words[0] == "run":
            words += ["--set=data.image_size=32", f"--set=name={words[1].removesuffix('.yaml')}"]
        assert (ended := command(*words)).exit_code == 0, ended.stderr
    origins = fedcss.Result(tmp_path / "runs" / "without-south").summary["origins"]
    assert [(one["steps"], one["kept_split"]) for one in origins] == [(3, False), (4, False)]
