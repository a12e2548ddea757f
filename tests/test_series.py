"""Which runs make a series, and what its mean and interval rest on."""

import json
import shutil
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import yaml
from rich.console import Console

import fedcss
from fedcss.experiment.finished.series import complete_runs, into_series
from fedcss.report import terminal
from fedcss.report.cells import Interval
from fedcss.report.comparison_tables import main_table
from fedcss.report.repeats import Observation, Repeats, estimate
from fedcss.store.files import write_csv

pytestmark = pytest.mark.plots

RELEASED = Path(__file__).parent / "released" / "0.1.0"
RECALL = "mean_class_recall"


def stored(folder, name, test, validation=50, keys=None, **summary):
    """A copy of a released run with other scores, scenario keys and entries of its summary."""
    path = shutil.copytree(RELEASED, folder / f"{len(list(folder.iterdir()))}")
    scenario = yaml.safe_load((path / "scenario.yaml").read_text())
    for dotted, value in (keys or {}).items():
        *parents, last = dotted.split(".")
        node = scenario
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    (path / "scenario.yaml").write_text(yaml.safe_dump(scenario))
    split = scenario["data"]["split"]["seed"]
    digests = {"series_digest": "s", "data_digest": f"d{split}", "test_digest": f"t{split}"}
    own = {"name": name, "final": {RECALL: test}, "grouped": True, **digests, **summary}
    (path / "summary.json").write_text(json.dumps(fedcss.Result(path).summary | own))
    rows = [(1, "all", "all", RECALL, test), (1, "all", "all", f"validation_{RECALL}", validation)]
    write_csv(path / "metrics.csv", ("step", "site", "class", "metric", "value"), rows)
    return fedcss.Result(path)


def seeded(folder, name, test, split=0, seed=0, keys=None, **others):
    keys = {"data.split.seed": split, "seed": seed, **(keys or {})}
    return stored(folder, f"{name}+data.split.seed={split}+seed={seed}", test, keys=keys, **others)


def series_in(folder):
    return into_series(complete_runs(sorted(folder.iterdir()))[0])


def sizes(folder):
    return sorted(map(len, series_in(folder).values()))


def printed(*tables):
    console = Console(width=200)
    with console.capture() as output:
        console.print(*tables)
    return output.get()


def compared(folder):
    """The main table of a folder, by method."""
    (family,) = fedcss.compare(folder).families
    return {method: cells for method, *cells in main_table(family, family.sites).rows}


def shown(folder):
    """What `fedcss run` prints of a folder, in one line."""
    return " ".join(printed(*terminal.results_output(fedcss.compare(folder))).split())


class TestIntervals:
    @pytest.mark.parametrize("seeds", [[3, 3], [1, 2, 6], [3] * 5])
    @pytest.mark.parametrize("training_noise", [0, 1])
    def test_they_cover_however_many_runs_share_a_split(self, seeds, training_noise):
        random, covered = np.random.default_rng(0), 0
        for _ in range(400):
            runs = [
                (split, seed, luck + training_noise * random.normal())
                for split, luck in enumerate(random.normal(60, 3, len(seeds)))
                for seed in range(seeds[split])
            ]
            found = estimate([Observation((s, s, None, seed), v, v) for s, seed, v in runs])
            covered += found.margin is not None and abs(found.mean - 60) <= found.margin
        assert 0.92 <= covered / 400 <= 0.98

    def test_runs_on_one_split_are_averaged_first(self, tmp_path):
        for split, seed, test in [(0, 0, 0), (0, 1, 2), (1, 0, 2), (2, 0, 3)]:
            seeded(tmp_path, "a", test, split, seed)
        (score,) = compared(tmp_path)["GMM"]
        assert (score.text, score.interval.over) == ("2.0 ± 2.5", "3 splits")  # Student's t is 4.3.
        assert "GMM 4 50.0 2.0 ± 2.5" in shown(tmp_path)
        assert "± gives 95% intervals over 3 splits" in shown(tmp_path)

    def test_on_one_test_set_the_luck_of_its_patients_is_added(self, tmp_path):
        header = ("step", "site", "class", "metric", "value", "low", "high")
        for seed, test in enumerate((49, 50, 51)):
            row = (1, "all", "all", RECALL, test, test - 4, test + 3)
            write_csv(seeded(tmp_path, "a", test, seed=seed).path / "metrics.csv", header, [row])
        (score,) = compared(tmp_path)["GMM"]
        margin = 4.3027 / 3**0.5
        assert score.interval == Interval(
            pytest.approx(50 - np.hypot(4, margin), abs=1e-3),
            pytest.approx(50 + np.hypot(3, margin), abs=1e-3),
            "3 training seeds on one split, and patients",
        )
        assert score.text == "50.0 (45.3–53.9)"

    def test_on_one_split_it_says_what_varied(self, tmp_path):
        runs = [seeded(tmp_path, "a", test, seed=seed) for seed, test in enumerate((50, 52, 57))]
        assert Repeats(runs).score("all", RECALL).basis == "3 training seeds on one split"

    def test_split_seeds_that_keep_the_test_images_are_not_called_splits(self, tmp_path):
        runs = [seeded(tmp_path, "a", 50 + split, split, test_digest="t") for split in (0, 1)]
        assert Repeats(runs).score("all", RECALL).basis == "2 split seeds on one test set"

    def test_copies_give_no_interval_and_a_tie_is_no_copy(self, tmp_path):
        copies = Repeats([seeded(tmp_path, "a", 50, seed=seed) for seed in range(3)])
        assert ((found := copies.score("all", RECALL)).mean, found.std, found.interval) == (
            50,
            None,
            None,
        )
        tied = [seeded(tmp_path, "b", test, split) for split, test in enumerate((100, 100, 70))]
        assert Repeats(tied).score("all", RECALL).mean == 90

    def test_class_orders_of_lda_do_not_count_as_splits(self, tmp_path):
        path = tiny.write(
            tmp_path,
            tiny.CLASSIFICATION,
            sites={"count": 1, "protocol": "3-4"},
            strategy={"name": "lda"},
            sweep={"data.split.seed": [0, 1], "sites.order_seed": [0, 1]},
        )
        results = fedcss.run(path, tmp_path / "runs", backend="serial", progress=False)
        table = pd.read_csv(tmp_path / "runs" / "results.csv")
        assert list(table)[:7] == ["series", "step", "class", "metric", "mean", "std", "runs"]
        last = table.query("step == 1 and `class` == 'all' and metric == @RECALL").iloc[0]
        splits = [result.final[RECALL] for result in results[::2]]
        expected = [statistics.mean(splits), statistics.stdev(splits), 2]
        assert list(last[["mean", "std", "runs"]]) == pytest.approx(expected)
        assert table.runs.max() == 2
        assert Repeats(results[:2]).score("all", RECALL).std is None
        files = tmp_path / "runs" / "report-files"
        assert r"95\% intervals over 2 splits" in next(files.glob("*series.tex")).read_text()
        assert "Bars are 95% intervals over 2 splits" in next(files.glob("*steps.svg")).read_text()


class TestComparisons:
    def test_the_best_is_chosen_on_validation(self, tmp_path):
        seeded(tmp_path, "lucky", 90, validation=40)
        seeded(tmp_path, "chosen", 70, validation=60)
        assert list(compared(tmp_path)) == ["GMM, chosen", "GMM, lucky"]
        (test,) = fedcss.compare(tmp_path).tests.itertuples()
        assert (test.first, test.difference, test.p) == ("chosen", -20, None)

    def test_pairs_have_the_same_test_images_whatever_their_code(self, tmp_path):
        for split, seed in [(0, 0), (0, 1), (1, 0), (1, 1)]:
            seeded(tmp_path, "a", 50 + 20 * split, split, seed, validation=60)
            own = {"series_digest": "plug-in", "data_digest": f"other sites {split}"}
            seeded(tmp_path, "b", 51 + 21 * split, split, seed, **own)
            seeded(tmp_path, "c", 50, split, seed, test_digest=f"other data {split}")
        (test,) = fedcss.compare(tmp_path).tests.itertuples()
        assert (test.first, test.second, test.difference) == ("a", "b", -1.5)
        assert test.high + 1.5 == pytest.approx(12.706 * (0.5 * (1 / 2 + 0.2 / 0.8)) ** 0.5, 1e-3)

    def test_a_series_without_groups_is_marked(self, tmp_path):
        for name, grouped in [("a", True), ("b", False), ("c", None)]:
            seeded(tmp_path, name, 50, grouped=grouped)
        names = ["GMM, a", "GMM, b (no groups)", "GMM, c (groups unknown)"]
        assert list(compared(tmp_path)) == names and "b (no groups)" in shown(tmp_path)


class TestMembership:
    @pytest.mark.parametrize(
        ("keys", "summary", "expected"),
        [
            ({}, {}, [2]),
            ({}, {"series_digest": "other data or code"}, [1, 1]),
            ({"data.root": "/moved"}, {}, [2]),
            ({"data.seed": 1, "resources.cpus_per_site": 2}, {}, [2]),
            ({"labelling": "overlapped", "privacy.dp": None, "evaluation.every": None}, {}, [2]),
            ({"labelling": "disjoint"}, {}, [1, 1]),
            ({"model.whitening": {"file": None, "components": 128}}, {}, [1, 1]),
            ({"strategy.components": 3}, {}, [1, 1]),
        ],
    )
    def test_only_what_decides_a_result_keeps_runs_apart(self, tmp_path, keys, summary, expected):
        seeded(tmp_path, "a", 50, keys={"data.root": "/data"})
        seeded(tmp_path, "a", 60, seed=1, keys={"data.root": "/data"} | keys, **summary)
        assert sizes(tmp_path) == expected

    def test_runs_of_format_one_are_told_apart_by_their_data(self, tmp_path):
        for split, seed, data in [(0, 0, "a"), (1, 0, "b"), (0, 1, "changed")]:
            seeded(tmp_path, "a", 50, split, seed, series_digest=None, data_digest=data)
        assert sizes(tmp_path) == [1, 2]

    def test_a_copied_folder_is_no_repeat(self, tmp_path):
        for seed in (0, 0, 1):
            stored(tmp_path, "a", 50 + seed, keys={"seed": seed})
        assert sizes(tmp_path) == [2]

    def test_a_plug_in_is_neither_run_nor_needed(self, tmp_path):
        for seed, name in enumerate(["code/mine.py", "/gone/mine.py"]):
            run = seeded(tmp_path, f"run{seed}", 50, seed=seed, keys={"strategy.name": name})
            (run.path / "code").mkdir()
            (run.path / "code" / "mine.py").write_text("raise SystemExit('it ran')")
        fedcss.write_report(tmp_path)
        assert pd.read_csv(tmp_path / "results.csv").series.nunique() == 2

    @pytest.mark.parametrize(
        "file", ["summary.json", "scenario.yaml", "metrics.csv", "messages.csv"]
    )
    @pytest.mark.parametrize("content", [None, b"", b"\xff\x00,a\n1,2,3\n", b'{"format": 1}'])
    def test_a_run_that_cannot_be_read_is_named(self, tmp_path, file, content):
        whole, damaged = (seeded(tmp_path, "a", 50, split) for split in (0, 1))
        (damaged.path / file).unlink()
        if content is not None:
            (damaged.path / file).write_bytes(content)
        results, (problem,) = complete_runs(sorted(tmp_path.iterdir()))
        assert results == [whole] and file in problem

    def test_its_neighbours_get_their_reports_all_the_same(self, tmp_path):
        whole, damaged = (seeded(tmp_path, "a", 50, split) for split in (0, 1))
        (damaged.path / "scenario.yaml").write_text("[")
        with pytest.raises(fedcss.InputError, match=r"scenario\.yaml: missing or damaged"):
            fedcss.write_report(tmp_path)
        page = (tmp_path / "report.html").read_text("utf-8")
        assert "1 is left out" in page and str(tmp_path) not in page
        assert (whole.path / "report.html").is_file() and (tmp_path / "results.csv").is_file()
