"""The manual's examples run, its links lead somewhere, and its reference is current."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import jsonschema
import pytest
import reference
import tiny
import yaml
from typer.testing import CliRunner

import fedcss
from fedcss import cli
from fedcss.experiment.planning import lookup

pytestmark = [pytest.mark.long, pytest.mark.plots]

DOCS = Path(__file__).parent.parent / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_scenario_examples(tmp_path):
    whole, short_form, extending = examples("scenarios.md", "yaml")
    (tmp_path / "whole.yaml").write_text(whole)
    assert len(fedcss.check(tmp_path / "whole.yaml")) == 4
    (tmp_path / "extending.yaml").write_text(extending)
    assert len(fedcss.check(tmp_path / "extending.yaml")) == 4
    (tmp_path / "short.yaml").write_text(re.sub(r"sites:\n(  .*\n)+", short_form, whole))
    assert len(fedcss.check(tmp_path / "short.yaml")[0].sites) == 100


def test_the_python_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fedcss, "run", partial(fedcss.run, backend="serial"))
    exec(examples("runs.md", "python")[0], {})
    assert "mean_class_recall" in capsys.readouterr().out


def test_the_tutorial_and_the_readme_run_as_written(tmp_path, monkeypatch):
    """In this process, and with a small network in place of the one that would be downloaded."""
    monkeypatch.chdir(tmp_path)
    tutorial = (DOCS / "tutorial.md").read_text("utf-8")
    exec(examples("tutorial.md", "python")[0], {})
    commands = [
        line
        for page in ("tutorial.md", "../README.md")
        for block in examples(page, "sh")
        if not re.search("polyps|compar", block)  # The second half is in test_study.py.
        for line in block.splitlines()
        if line.startswith("fedcss ") and "needs" not in line
    ]
    assert len(commands) > 12
    for arguments in (shlex.split(line, comments=True)[1:] for line in commands):
        if arguments[:2] == ["check", "week.yaml"]:
            Path("week.yaml").write_text(re.search(r"```yaml\n(.*?)```", tutorial, re.DOTALL)[1])
        serial = ["--backend=serial"] * (arguments[0] in ("run", "audit"))
        ended = CliRunner().invoke(cli.app, [*arguments, *serial], catch_exceptions=False)
        assert ended.exit_code == 0, ended.output
        if arguments[0] == "init":
            text = Path("scenario.yaml").read_text()
            Path("scenario.yaml").write_text(
                text.replace(
                    "vit_small_patch14_dinov2.lvd142m", "test_resnet, pretrained: false"
                ).replace("224", "32")
            )
    assert Path("predictions/predictions.csv").is_file()


def test_the_json_schema_is_current_and_accepts_the_shipped_scenarios():
    stored = json.loads((DOCS / "scenario.schema.json").read_text("utf-8"))
    assert stored == reference.json_schema(), "run scripts/reference.py"
    assert (DOCS / "reference.md").read_text("utf-8") == reference.page(), (
        "run scripts/reference.py"
    )
    validator = jsonschema.Draft202012Validator(stored)
    for path in lookup.shipped_scenarios().values():
        validator.validate(yaml.safe_load(path.read_text("utf-8").replace("1e-5", "1.0e-5")))
    assert not validator.is_valid(tiny.SEGMENTATION | {"strategy": {"name": "mib", "pod": 1}})


def test_every_link_leads_somewhere():
    for page in (*DOCS.rglob("*.md"), DOCS.parent / "README.md"):
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = (
                re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE) if anchor else []
            )
            slugs = [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
            assert not anchor or anchor in slugs, (page.name, target, anchor)
