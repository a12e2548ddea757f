"""Pages, tables and plots, with names that would be markup if they were not kept as text."""

import csv
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import tiny
from test_own_data import class_folders

import fedcss

pytestmark = pytest.mark.plots

CLASSES = ["<script>document.title='x'</script>", "=1+1", "bénin $5 & 10%/a_b"]
SITES = ["../Hôpital <b>Nord</b>", "=cmd|x"]


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    class_folders(folder / "data", ("0", "1", "2"), count=24)
    with (folder / "list.csv").open("w", encoding="utf-8", newline="") as file:
        rows = (
            [path, CLASSES[int(path.parent.name)], SITES[at % 2]]
            for at, path in enumerate(sorted(folder.glob("data/*/*")))
        )
        csv.writer(file).writerows([["image", "label", "site"], *rows])
    arrivals = [{"step": 0, "classes": CLASSES[:2]}, {"step": 1, "classes": CLASSES[2:]}]
    path = tiny.write(
        folder,
        tiny.CLASSIFICATION,
        data={"format": "manifest", "manifest": "list.csv", "image_size": 32},
        sites={name: {"arrivals": arrivals} for name in SITES},
        training={"rounds": 1, "updates": 1},
        privacy={"min_count": 3},
        evaluation={
            "corruptions": ["gaussian_noise", "contrast"],
            "severities": [1, 5],
            "every": 1,
        },
        sweep={"strategy.name": ["ncm", "local"], "data.split.seed": [0, 1]},
    )
    results = fedcss.run(path, folder / "runs", backend="serial", progress=False)
    fedcss.audit_run(results[0], progress=False)
    return results


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert all(
            value.startswith(("#", "data:"))
            for name, value in attributes
            if name in ("src", "href")
        )

    def handle_data(self, text):
        self.texts.add(text)


class TestABatch:
    @pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
    def test_in_a_browser_names_stay_text_and_every_plot_loads(self, batch, tmp_path):
        page = (batch[0].path / "report.html").read_text("utf-8")
        loaded = "`loaded ${[...document.images].map(i => i.naturalWidth > 0)}`"
        probe = f"<script>onload = () => document.body.append({loaded})</script>"
        (tmp_path / "page.html").write_text(
            page.replace("default-src 'none'", "default-src 'unsafe-inline'") + probe, "utf-8"
        )
        quiet = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        command = [
            "chromium",
            *quiet,
            f"--user-data-dir={tmp_path}/profile",
            "--dump-dom",
            (tmp_path / "page.html").as_uri(),
        ]
        texts = Parsed(
            subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
        ).texts
        assert {*CLASSES, *SITES, batch[0].name} <= texts and "x" not in texts
        assert f"loaded {','.join(['true'] * page.count('<img'))}" in map(str.strip, texts)

    def test_pages_hold_every_section_and_no_markup_of_the_users(self, batch):
        page = Parsed((batch[0].path / "report.html").read_text("utf-8"))
        assert {
            "Method",
            "Scores",
            "Rounds",
            "Sites",
            "Confusion",
            "Messages",
            "Robustness",
            "Audit",
            *CLASSES,
            *SITES,
        } <= page.texts
        statement = Parsed((batch[0].path / "statement.html").read_text("utf-8"))
        assert set(SITES) <= statement.texts and not {"script", "b"} & (page.tags | statement.tags)

    def test_tables_and_plots_for_a_paper(self, batch):
        files = batch[0].path / "report-files"
        assert "'=1+1," in (files / "scores-by-step.csv").read_text("utf-8")
        latex = (files / "scores-by-step.tex").read_text("utf-8")
        assert r"bénin \$5 \& 10\%/a\_b" in latex and r"\textless{}script" in latex
        assert set(CLASSES) <= set(ElementTree.parse(files / "scores.svg").getroot().itertext())
        assert (files / "scores.pdf").read_bytes().startswith(b"%PDF")

    def test_the_batch_pairs_runs_by_their_seeds(self, batch):
        (path,) = batch[0].path.parent.glob("report-files/*-tests.csv")
        (test,) = csv.DictReader(path.read_text("utf-8").splitlines())
        scores = batch.final.mean_class_recall
        differences = scores.filter(like="ncm").to_numpy() - scores.filter(like="local").to_numpy()
        assert (test["A"], test["B"]) == ("NCM", "Local training")
        assert float(test["A minus B"]) == pytest.approx(differences.mean())
        assert differences[0] == differences[1] and test["p"] == ""  # Nothing varies to test by.

    def test_the_picture_of_arrivals_names_sites_and_classes(self, batch):
        texts = ElementTree.parse(batch[0].path / "report-files" / "arrivals.svg").getroot()
        assert {SITES[1], "step 1"} <= set(texts.itertext())
        assert any(text.startswith(f"{CLASSES[1]} (") for text in texts.itertext())

    def test_site_names_stay_inside_the_run_folder(self, batch):
        assert (
            len(list(batch[2].path.glob("models/*.safetensors")))
            == len(list(batch[2].path.glob("private/sites/*")))
            == 2
        )

    def test_corruption_lowers_the_score(self, batch):
        scores = (
            batch[0]
            .robustness.query("metric == 'mean_class_recall'")
            .set_index(["corruption", "severity"])
            .value
        )
        assert scores["none", 0] == batch[0].final["mean_class_recall"] > scores.min()

    def test_a_report_is_rebuilt_with_pictures_and_logs_only_on_request(self, batch):
        run = batch[2].path
        before = (run / "report.html").read_bytes()
        assert not list(run.rglob("*.png"))
        (run / "report.html").unlink()
        fedcss.write_report(run, pictures=True, tensorboard=True)
        assert (run / "report.html").read_bytes() == before
        assert {path.parent for path in run.rglob("*.png")} == {run / "private" / "pictures"}
        assert list(run.glob("tensorboard/events.*"))


def test_a_users_own_report_is_left_alone(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "report.html").write_text("mine")
    tiny.run(tmp_path, tiny.CLASSIFICATION)
    with pytest.raises(fedcss.InputError, match="is not fedcss's"):
        fedcss.write_report(tmp_path / "runs")
    assert (tmp_path / "runs" / "report.html").read_text() == "mine"
