"""The manual's examples run, and it names every key."""

import re
from pathlib import Path

import pytest
import tiny

import fedcss
from fedcss.experiment import lookup
from fedcss.scenario import schema, settings
from fedcss.scenario.options import Options

DOCS = Path(__file__).parent.parent / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_scenario_examples(tmp_path):
    whole, short_form = examples("scenarios.md", "yaml")
    (tmp_path / "whole.yaml").write_text(whole)
    assert len(fedcss.check(tmp_path / "whole.yaml")) == 4
    (tmp_path / "short.yaml").write_text(re.sub(r"sites:\n(  .*\n)+", short_form, whole))
    assert len(fedcss.check(tmp_path / "short.yaml")[0].sites) == 100


def test_the_python_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(examples("runs.md", "python")[0], {})
    assert "mean_class_recall" in capsys.readouterr().out


def test_the_strategy_example(tmp_path, monkeypatch):
    names = {}
    exec(examples("architecture.md", "python")[0], names)
    monkeypatch.setattr(lookup, "strategies", lambda: [("anchored", names["Anchored"])])
    result = tiny.run(tmp_path, tiny.SEGMENTATION, strategy={"name": "anchored", "weight": 2})
    assert result.summary["status"] == "complete"


GROUPS = [
    *(one for module in (settings, schema) for one in vars(module).values()),
    *(
        one
        for family in ("strategy", "data format", "generator", "aggregator")
        for one in lookup.choices(family, None).values()
    ),
]


@pytest.mark.parametrize("group", [g for g in GROUPS if isinstance(g, type(Options))])
def test_every_key_is_documented(group):
    manual = "".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    for key in group.model_fields:
        assert re.search(rf"[`.]{key}[`.:]|\b{key}:", manual), key
