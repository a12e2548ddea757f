"""What the reports say of sites and groups, and of runs that are complete but odd."""

import pandas as pd
import pytest
import tiny
from test_series import RECALL, printed, seeded, series_in, shown

import fedcss
from fedcss.report import terminal
from fedcss.report.batch_page import batch_page
from fedcss.report.blocks import Plot, Table
from fedcss.report.latex import to_latex
from fedcss.report.score_sections import scores_by_step, sites_section
from fedcss.store.files import write_csv

pytestmark = pytest.mark.plots


def with_scores(result, rows):
    write_csv(result.path / "metrics.csv", ("step", "site", "class", "metric", "value"), rows)
    return fedcss.Result(result.path)


def test_sites_are_compared_on_their_lesions(tmp_path):
    classes = ["background", "polyp", "ulcer"]
    run = seeded(tmp_path, "a", 0, task="segmentation", classes=classes)
    ious = {
        "all": (90, 40, 20),
        "few": (99, 30, None),
        "both": (80, 50, 20),
        "no": (91, None, None),
    }
    rows = []
    for site, scores in ious.items():
        known = {name: one for name, one in zip(classes, scores, strict=True) if one}
        rows += [(0, site, name, "iou", one) for name, one in known.items()]
        rows.append((0, site, "all", "miou", sum(known.values()) / len(known)))
        if lesions := [one for name, one in known.items() if name != "background"]:
            rows.append((0, site, "all", "miou_foreground", sum(lesions) / len(lesions)))
    by_class, means = sites_section(with_scores(run, rows)).blocks
    assert by_class.header == ["site", "polyp", "ulcer"]
    assert means.rows[1:] == [["few", 30, 40, 1], ["both", 35, 30, 2], ["no", None, None, None]]


@pytest.mark.parametrize(("grouped", "said"), [(False, "No groups"), (None, "Groups unknown")])
def test_scores_without_groups_say_so_wherever_they_stand(tmp_path, grouped, said):
    run = seeded(tmp_path, "a", 50, grouped=grouped)
    fedcss.write_report(tmp_path)
    files = [*tmp_path.rglob("report.html"), *tmp_path.rglob("*.svg"), *tmp_path.rglob("s*s*.tex")]
    assert len(files) >= 6 and all(said in path.read_text("utf-8") for path in files)
    assert said in printed(terminal.scores_table(run))
    assert said not in to_latex(scores_by_step(seeded(tmp_path, "b", 50)))


def test_joint_training_is_plotted_where_all_classes_have_arrived(tmp_path):
    header, names = ("step", "site", "class", "images"), ["a", "b", "c", "d"]
    stepped, joint = seeded(tmp_path, "stepped", 50), seeded(tmp_path, "joint", 80)
    write_csv(
        stepped.path / "arrivals.csv", header, [(at // 3, "x", c, 9) for at, c in enumerate(names)]
    )
    write_csv(joint.path / "arrivals.csv", header, [(0, "x", name, 9) for name in names])
    with_scores(joint, [(0, "all", label, RECALL, 80) for label in ("all", "new")])
    blocks = batch_page("", fedcss.compare(tmp_path), []).sections[0].blocks
    (plot,) = (block for block in blocks if isinstance(block, Plot))
    assert plot.axes[0] == "classes seen" and [line.x for line in plot.lines] == [[4], [4]]
    assert not any("new classes" in block.header for block in blocks if isinstance(block, Table))


def test_a_run_that_spent_nothing_breaks_no_report(tmp_path):
    changes = {"privacy": {"dp": {"epsilon": 1}}, "participation": {"dropout": 1}}
    silent = tiny.run(tmp_path, tiny.CLASSIFICATION, strategy={"name": "ncm"}, **changes)
    assert max(silent.summary["privacy"]["epsilon"].values()) == 0
    assert "spent ε = 0" in (tmp_path / "runs" / "report.html").read_text("utf-8")
    found = fedcss.audit_run(silent, progress=False)
    assert not any(one["tests"] for one in found["audits"])


def test_runs_without_scores_or_with_hundreds_of_classes_and_sites_are_reported(tmp_path):
    with_scores(seeded(tmp_path, "empty", 0, final={}), [])
    with_scores(seeded(tmp_path, "nan", 0, final={}), [(0, "all", "all", RECALL, "nan")])
    names = [f"$\\{at}_{{<b>" for at in range(200)]
    rows = [(0, site, name, "recall", 5) for name in names for site in ("all", name)]
    with_scores(seeded(tmp_path, "wide", 5, classes=names), [*rows, (0, "all", "all", RECALL, 5)])
    page = fedcss.write_report(tmp_path).read_text("utf-8")
    assert "empty has no test score" in page and "nan has no test score" in page
    assert len(pd.read_csv(tmp_path / "results.csv")) == 201
    series = series_in(tmp_path)
    assert "empty has no test score" in shown(tmp_path)
    assert "no test score" in printed(terminal.scores_table(series["empty"][0]))


def test_a_rebuilt_page_leaves_no_stale_file_and_removes_none_of_the_users(tmp_path):
    run = seeded(tmp_path, "a", 50, final={})
    fedcss.write_report(run.path)
    (mine := run.path / "report-files" / "mine.svg").write_text("mine")
    fedcss.write_report(with_scores(run, []).path)
    assert list(mine.parent.glob("*.svg")) == [mine]
