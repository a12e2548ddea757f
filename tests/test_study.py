"""A study across data sets as the tutorial has it, and what `init` makes of several folders."""

import re
import shlex
from pathlib import Path

import pytest
import yaml
from test_init import OFFLINE, make, mask, photo
from typer.testing import CliRunner

import fedcss
from fedcss import cli
from fedcss.store.files import read_csv

TUTORIAL = (Path(__file__).parent.parent / "docs" / "tutorial.md").read_text("utf-8")
SMALL = {
    "vit_small_patch14_dinov2.lvd142m": "test_resnet, pretrained: false",
    "{name: ridge}": "{name: ridge, features: 64}",
    "224": "64",
}


def blocks(language):
    half = TUTORIAL.partition("\n## A study across data sets")[2]
    return re.findall(rf"```{language}\n(.*?)```", half, re.DOTALL)


def test_the_second_half_of_the_tutorial_runs_as_written(tmp_path, monkeypatch):
    """With a small network in place of the one that would be downloaded, and fewer updates."""
    monkeypatch.chdir(tmp_path)
    exec(blocks("python")[0], {})
    short = "rounds: 1, updates: 1, batch_size: 4, views: 1"
    Path("compare.yaml").write_text(blocks("yaml")[0].replace("rounds: 4, updates: 10", short))
    for line in "".join(blocks("sh")).splitlines():
        command, *arguments = shlex.split(line, comments=True)[1:]
        if "needs" in line:
            assert len(fedcss.check(arguments[0], dict([arguments[-1].split("=")]))) == 15
            continue
        serial = ["--backend=serial"] * (command == "run")
        ended = CliRunner().invoke(cli.app, [command, *arguments, *serial], catch_exceptions=False)
        assert ended.exit_code == 0, ended.output
        for old, new in SMALL.items() if command == "init" else ():
            Path("polyps.yaml").write_text(Path("polyps.yaml").read_text().replace(old, new))

    (plan,) = fedcss.check("polyps.yaml")
    assert plan.scored == ("clinic", "videos", "north", "south", "abroad")
    assert plan.steps[-1].classes == ("background", "polyp", "ulcer")
    assert (len(plan.scored_only["abroad"].items["test"]), plan.unheld) == (60, 0)
    parts = plan.client_data["videos"].items.values()
    videos = [{(int(Path(item.files[0]).stem) - 1) // 4 for item in items} for items in parts]
    assert sum(map(len, videos)) == len(set.union(*videos)) == 15

    def polyps(folder):
        rows = read_csv(Path(folder, "metrics.csv"))
        return {
            r["metric"]: r["value"] for r in rows if (r["site"], r["class"]) == ("abroad", "polyp")
        }

    evaluated = polyps("ridge-abroad")
    assert "image_dice" in evaluated
    assert evaluated.items() <= polyps("comparison/compare+strategy=ridge").items()
    table = Path(re.search(r"`(comparison/\S+\.tex)`", TUTORIAL)[1]).read_text()
    assert "abroad (external)" in table
    assert f"{float(evaluated['image_dice']):.1f}" in table


def two_sets(folder, **more):
    make(folder, {"a/images/a{n}.png": photo, "a/masks/a{n}.png": mask(), **more})
    make(folder, {"b/images/b{n}.png": photo, "b/masks/b{n}_polyp.png": mask()})
    return [folder / "a", folder / "b"]


def test_init_stops_at_a_class_that_would_match_no_other(tmp_path):
    with pytest.raises(fedcss.InputError, match=r"(?s)--rename 'lesion=NAME'.*have polyp.*wrote"):
        fedcss.init(two_sets(tmp_path), tmp_path / "s.yaml")
    assert list(yaml.safe_load((tmp_path / "s.yaml").read_text())["sites"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("rename", "message"),
    [({"leison": "polyp"}, "did you mean 'lesion'"), ({"lesion": "background"}, "is no class")],
)
def test_init_refuses_a_renaming_that_cannot_be_meant(tmp_path, rename, message):
    with pytest.raises(fedcss.InputError, match=f"--rename: .*{message}"):
        fedcss.init(two_sets(tmp_path), tmp_path / "s.yaml", rename=rename)
    assert not (tmp_path / "s.yaml").exists()


def test_init_refuses_data_sets_of_two_tasks(tmp_path):
    make(tmp_path, {"c/class{odd}/c{n}.png": photo})
    with pytest.raises(fedcss.InputError, match="a scenario has one task"):
        fedcss.init(two_sets(tmp_path), tmp_path / "s.yaml", external=tmp_path / "c")


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        (["0-5", "5-11"], "0-5 and 5-11 overlap"),
        (["11-0"], "expected a first and a last number"),
        (["0-5", "7-11"], "a6.png: none of data.ranges holds"),
    ],
)
def test_ranges_must_give_every_image_one_group(tmp_path, ranges, message):
    readme = {"a/README": b"Videos\n" + b"\n".join(b"%d-%d" % (n, n + 1) for n in range(0, 10, 2))}
    path = fedcss.init(two_sets(tmp_path, **readme)[0], tmp_path / "s.yaml")
    assert "ranges" not in path.read_text()  # The README leaves two frames out.
    with pytest.raises(fedcss.InputError, match=message):
        fedcss.check(path, OFFLINE | {"data.ranges": ranges})
