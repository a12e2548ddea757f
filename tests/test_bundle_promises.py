"""Each sentence of a bundle's README, with an attempt to break it."""

import base64
import json
import re
import shutil
import zlib
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path
from typing import Literal
from unittest import mock

import cohort
import numpy as np
import pytest
import tiny
import yaml
from PIL import Image

import fedcss
from fedcss.core.errors import RunError
from fedcss.experiment.finished import exporting
from fedcss.experiment.finished.redaction import Redaction
from fedcss.experiment.finished.small_cells import shown_cells
from fedcss.report import plots
from fedcss.scenario.settings import Data

PLUG_IN = """
from pathlib import Path

from fedcss.strategies.ncm import NCM


class Mine(NCM):
    sign: str = "plus"
    skip: list[str] = []
    notes: str = ""
    table: Path | None = None
    base: Path = Path(__file__).parent

    def head(self, summaries, settings):
        head = super().head(summaries, settings)
        return lambda features: head(features) * (1 if self.sign == "plus" else -1)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    overrides = {
        "sites.east.select.group": [f"MRN{n:05}" for n in range(192, 295)],
        "data.root": str(folder),
        "strategy.shrinkage": 0.5,
    }
    result = cohort.run(folder, overrides, description="Without Mrs Kowalski, /home/kim")
    fedcss.audit_run(result, progress=False)
    return result


@pytest.fixture(scope="module")
def bundle(run, tmp_path_factory):
    with mock.patch("fedcss.report.page.render", plots.render):
        return fedcss.Result(fedcss.export(run, tmp_path_factory.mktemp("out") / "bundle"))


def every_byte(folder):
    """With the files' names, the plots inside pages and the compressed streams of PDFs."""
    pieces = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        pieces += [str(path.relative_to(folder)).encode(), content := path.read_bytes()]
        pieces += map(base64.b64decode, re.findall(rb"base64,([^\"]+)", content))
        for stream in re.findall(rb"stream\r?\n(.*?)endstream", content, re.DOTALL):
            with suppress(zlib.error):
                pieces.append(zlib.decompress(stream))
    return b"\n".join(pieces)


def leaks(folder, *secrets):
    content = every_byte(folder)
    local = (folder.parents[1], Path(fedcss.__file__).parent, "site-packages")
    return [str(one) for one in (*local, *secrets) if str(one).encode() in content]


def test_no_byte_names_a_patient_an_image_or_a_place(run, bundle):
    secrets = ("MRN0", "IMG0", "Kowalski", "/home", "ward0", "ward-list", "features.npy")
    assert len(leaks(run.path, *secrets)) > len(secrets)
    assert leaks(bundle.path, *secrets) == []
    assert not (bundle.path / "private").exists()


def test_a_name_keeps_only_the_overrides_that_the_scenario_shows():
    scenario = fedcss.load_scenario("demo-skin", {"seed": 3})
    redaction = Redaction({"north/MRN7", "/data/IMG1.png"}, set())

    def public(name):
        return redaction.scenario(scenario.model_copy(update={"name": name}))["name"]

    assert public("a+data.new=MRN7+seed=3+strategy=gmm+case=Kowalski") == "a+seed=3+strategy=gmm"
    assert [public(name) for name in ("no_mrn7", "img1-out", "/home/kim")] == ["model"] * 3


def test_a_key_that_is_added_later_stays_out_unless_it_is_a_number_or_a_choice():
    class Later(Data):
        exclude: tuple[str, ...] = ()
        by_patient: dict[str, int] | None = None
        pattern: str | None = None
        table: Path | None = None
        window: tuple[int, int] | None = None
        mode: Literal["drop", "keep"] = "drop"

    keys = {"exclude": ["MRN7"], "by_patient": {"MRN7": 1}, "pattern": "MRN.", "table": "/MRN7"}
    data = Later(format="later", window=(0, 4095), mode="keep", **keys)
    scenario = fedcss.load_scenario("demo-skin").model_copy(update={"data": data})
    shown = Redaction(set(), set()).scenario(scenario)["data"]
    assert "MRN" not in str(shown) and (shown["window"], shown["mode"]) == ([0, 4095], "keep")


def test_a_file_column_or_key_that_is_added_later_stays_out(run, tmp_path):
    path = shutil.copytree(run.path, tmp_path / "run")
    (path / "notes.csv").write_text("MRN00001")
    table = (path / "messages.csv").read_text().splitlines()
    (path / "messages.csv").write_text("\n".join(f"{line},MRN00001" for line in table))
    (path / "summary.json").write_text(json.dumps(run.summary | {"worst": "MRN00001"}))
    audit = run.audit | {"worst": "MRN00001", "remarks": ["/home/kim/lpips.pth does not load"]}
    audit["audits"][0]["tests"]["tracing"]["worst"] = "MRN00001"
    (path / "audit.json").write_text(json.dumps(audit))
    assert leaks(fedcss.export(path, tmp_path / "bundle"), "MRN0", "/home") == []


def test_a_plug_in_keeps_the_options_that_decide_its_answers_and_no_others(tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_IN)
    options = {"sign": "minus", "skip": ["MRN00003"], "notes": "ask Kowalski", "table": "/home/t"}
    result = cohort.run(tmp_path, strategy={"name": "mine.py", **options})
    bundle = fedcss.export(result, tmp_path / "bundle")
    assert leaks(bundle, "MRN0", "Kowalski", "/home") == []
    assert "fedcss cannot tell what it holds" in (bundle / "README.md").read_text("utf-8")
    tables = [
        fedcss.predict(one, tmp_path / "features.npy", tmp_path / name, trust_code=True).read_text()
        for name, one in {"a": result, "b": bundle}.items()
    ]
    assert tables[0] == tables[1]


def test_a_class_of_five_patients_is_in_no_table_and_no_mean(run, bundle):
    assert run.scores[1, "all", "rare", "recall"] == 0
    assert "rare" not in {*bundle.metrics["class"], *bundle.confusion["class"]}
    means = bundle.metrics.query("`class` in ['all', 'old', 'new'] and site in ['all', 'south']")
    assert set(means.step) == {0}
    assert bundle.final == bundle.summary["validation"] == {} and "withheld" not in bundle.summary
    assert [row["images"] for row in bundle.rows("arrivals") if row["class"] == "rare"] == [""]
    for path in (bundle.path / "report-files").glob("*.[ct][se][vx]"):
        assert not re.search(r"^rare\b.*\d", path.read_text("utf-8"), re.MULTILINE), path.name
    for name in ("README.md", "report.html"):
        assert "no test score for rare" in (bundle.path / name).read_text("utf-8")


def test_what_is_shown_is_as_the_run_scored_it(run, bundle):
    assert bundle.scores.items() <= run.scores.items()
    kept = [("all", "common"), ("east", "common"), ("north", "usual"), ("south", "usual")]
    assert all((1, site, name, "recall") in bundle.scores for site, name in kept)
    assert (0, "all", "all", "mean_class_recall") in bundle.scores
    (bundle.path / "report.html").unlink()
    assert fedcss.write_report(bundle.path).is_file()


def test_the_total_less_the_sites_that_are_shown_is_never_a_small_cell(bundle):
    counts = bundle.confusion.groupby(["step", "part", "class", "site"])["count"].sum().unstack()
    rest = counts.pop("all") - counts.sum(axis=1)
    assert rest[0, "test", "common"] == 2 * (2 + 14)
    assert all(images == 0 or images >= 2 * 10 for images in rest)


def test_the_size_of_a_message_does_not_count_a_sites_held_out_images(run, bundle):
    scores = run.messages.fields.str.endswith("sums")
    exact, shown = run.messages[scores].bytes, bundle.messages[scores].bytes
    assert exact.nunique() == len(exact) > 2 and set(shown) == {2**17}
    assert bundle.messages[~scores].equals(run.messages[~scores])


def test_the_audit_has_no_count_nor_a_fraction_that_gives_one(run, bundle):
    def numbers(value, key=""):
        if isinstance(value, dict | list):
            pairs = value.items() if isinstance(value, dict) else product([key], value)
            return [
                found for name, item in pairs if name != "format" for found in numbers(item, name)
            ]
        return [(key, value)] if isinstance(value, int | float) else []

    assert numbers(bundle.audit)
    assert all(isinstance(n, float) and n == round(n, 2) for _, n in numbers(bundle.audit) if n)
    was, now = (one.audit["audits"][0]["tests"]["tracing"] for one in (run, bundle))
    assert now["auc"]["value"] == round(was["auc"]["value"], 2) and not now["roc"]
    assert "rare" not in json.dumps(bundle.audit)


def test_under_dp_no_file_counts_the_training_images_or_hashes_them(tmp_path):
    result = cohort.run(tmp_path, privacy={"dp": {"epsilon": 50}})
    fedcss.audit_run(result, progress=False)
    bundle = fedcss.Result(fedcss.export(result, tmp_path / "bundle"))
    assert {row["images"] for row in bundle.rows("arrivals")} == {""}
    assert not [key for key in bundle.summary if "digest" in key]
    assert not re.search(r'(members|groups)": \d', json.dumps(bundle.audit))


@pytest.mark.parametrize("seed", range(40))
def test_no_combination_of_rows_columns_and_frames_isolates_few_patients(seed):
    """Linear algebra on one column of the matrices, or on their row totals, in segmentation."""
    random, sites, lesions = np.random.default_rng(seed), "abcd", "xyz"
    groups = {}
    for site in sites:
        patients = [f"{site}{n}" for n in range(random.choice([2, 6, 14, 40, 40]))]
        groups[site, "background"] = set(patients)
        for lesion in lesions:
            if count := min(len(patients), random.choice([0, 1, 4, 12, 30, 30])):
                groups[site, lesion] = set(random.choice(patients, count, replace=False))
    cells, shown = list(groups), shown_cells(groups, 10)
    if any(name in lesions and ("all", name) not in shown for _, name in cells):
        shown.discard(("all", "background"))
    rows = [[site in (s, "all") and name == c for s, c in cells] for site, name in shown]
    rows.append([False] * len(cells))
    small = [cell for cell in cells if len(groups[cell]) < 10]
    targets = [
        some
        for size in (1, 2, 3)
        for some in combinations(small, size)
        if len(set().union(*map(groups.get, some))) < 10
    ]

    def isolates(margins, targets):
        known = np.array(rows + [[site in (s, "all") for s, _ in cells] for site in margins], float)
        rank = np.linalg.matrix_rank(known)
        outside = ([cell not in some for cell in cells] for some in targets)
        return any(np.linalg.matrix_rank(known[:, rest]) < rank for rest in outside)

    for column in lesions:
        assert not isolates([site for site, name in shown if name == column], targets)
    assert not isolates(sites, [some for some in targets if all(c in lesions for _, c in some)])


def test_a_small_lesion_follows_neither_from_the_background_nor_from_the_model(tmp_path):
    few = [f"segmentation-{n:06}" for n in range(240) if n // 6 % 4 < 2 or n < 24]
    arrivals = [{"step": 0, "classes": ["polyp", "ulcer"]}, {"step": 1, "classes": ["tumour"]}]
    data = {"format": "synthetic", "images": 240, "image_size": 32, "split": {"test": 0.4}}
    result = tiny.run(
        tmp_path,
        tiny.SEGMENTATION,
        data=data,
        sites={"only": {"select": {"id": few}, "arrivals": arrivals}},
        strategy={"name": "ridge", "features": 8},
        model={"backbone": "test_resnet", "pretrained": False, "layers": 4},
        evaluation={"corruptions": "jpeg", "severities": 1},
    )
    bundle = fedcss.Result(fedcss.export(result, tmp_path / "bundle"))
    assert set(bundle.confusion.query("step == 1 and part == 'test'")["class"]) == {
        "polyp",
        "ulcer",
    }
    last = bundle.metrics.query("step == 1 and metric in ['iou', 'miou', 'miou_foreground']")
    assert set(last["class"]) == {"polyp", "ulcer"}
    assert len(result.robustness) and not len(bundle.robustness)
    assert not [name for name in tiny.model_of(bundle) if "frames" in name]
    Image.new("RGB", (9, 9), "orange").save(tmp_path / "x.png")
    assert fedcss.predict(bundle, tmp_path / "x.png", tmp_path / "out").is_file()
    assert leaks(bundle.path, "tion-000", "case-0") == []


def test_a_folder_that_shows_no_groups_gives_one_rounded_score(run, tmp_path):
    path = shutil.copytree(run.path, tmp_path / "server", ignore=shutil.ignore_patterns("sites"))
    bundle = fedcss.Result(fedcss.export(path, tmp_path / "bundle"))
    score = round(run.final["mean_class_recall"], 1)
    assert bundle.scores == {(1, "all", "all", "mean_class_recall"): score}
    assert bundle.final == {"mean_class_recall": score} and bundle.confusion.empty
    assert "the only score is the final mean" in (bundle.path / "README.md").read_text("utf-8")


def test_a_min_count_of_one_hides_nothing_and_the_readme_says_so(tmp_path):
    result = cohort.run(tmp_path, privacy={"min_count": 1})
    bundle = fedcss.Result(fedcss.export(result, tmp_path / "bundle"))
    text = (bundle.path / "README.md").read_text("utf-8")
    assert bundle.scores == result.scores and bundle.final == result.final
    assert "No score or count was left out" in text and "however few patients" in text


def test_without_groups_the_readme_counts_images(tmp_path):
    bundle = fedcss.export(cohort.run(tmp_path, grouped=False), tmp_path / "bundle")
    text = (bundle / "README.md").read_text("utf-8")
    assert "fewer than 10 images (perhaps of one patient" in text and "groups" not in text
    assert yaml.safe_load((bundle / "scenario.yaml").read_bytes())["privacy"]["min_count"] == 10


def test_out_may_be_the_working_folder_or_a_link_and_is_otherwise_refused(
    run, tmp_path, monkeypatch
):
    monkeypatch.setattr(exporting, "write_run_report", lambda result: None)
    for name in ("here", "real"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.chdir(tmp_path / "here")
    for out in (".", "../link"):
        assert (fedcss.export(run, out) / "summary.json").is_file()
    assert Path("../link").is_symlink() and Path("../real/README.md").is_file()
    before = every_byte(tmp_path)
    for out in (".", "../link", "README.md", "README.md/below"):
        with pytest.raises(fedcss.InputError, match=f"^--out {re.escape(out)}: [^/]*$"):
            fedcss.export(run, out)
    assert every_byte(tmp_path) == before


def test_a_failed_export_leaves_nothing_and_names_the_users_path(run, tmp_path, monkeypatch):
    def fail(result):
        raise RunError(f"cannot write {result.path}/report.html: No space left on device")

    monkeypatch.setattr(exporting, "write_run_report", fail)
    with pytest.raises(RunError, match=re.escape(f"{tmp_path}/new/report.html")):
        fedcss.export(run, tmp_path / "new")
    assert not any(tmp_path.iterdir())
