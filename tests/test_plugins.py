"""The manual's strategy, as a file of a user's own and from a package."""

import os

import pytest
import tiny
from PIL import Image
from test_docs import examples

import fedcss

SOURCE = examples("plugins/strategies.md", "python")[0]


def test_a_file_runs_on_ray_and_a_bundle_runs_it_only_if_trusted(tmp_path):
    assert len(SOURCE.splitlines()) < 40
    (tmp_path / "anchored.py").write_text(SOURCE)
    result = tiny.run(
        tmp_path, tiny.SEGMENTATION, backend="ray", strategy={"name": "anchored.py", "weight": 2}
    )
    other = tiny.run(
        tmp_path, tiny.SEGMENTATION, name="other", strategy={"name": "anchored.py", "weight": 0}
    )
    assert (
        tiny.outputs(result.path)["model.safetensors"]
        != tiny.outputs(other.path)["model.safetensors"]
    )
    bundle = fedcss.export(result, tmp_path / "bundle")
    Image.new("RGB", (9, 9)).save(tmp_path / "x.png")
    with pytest.raises(fedcss.InputError, match="--trust-code"):
        fedcss.predict(bundle, tmp_path / "x.png", tmp_path / "out")
    assert fedcss.predict(bundle, tmp_path / "x.png", tmp_path / "out", trust_code=True).is_file()


def test_a_package_adds_a_strategy_through_an_entry_point(tmp_path):
    (tmp_path / "my_methods.py").write_text(SOURCE)
    (info := tmp_path / "my_methods-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-methods\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fedcss.strategies]\nanchored = my_methods:Anchored\n")
    path = tiny.write(tmp_path, tiny.SEGMENTATION, strategy={"name": "anchored"})
    ended = tiny.command(
        "run", path, "--backend=serial", cwd=info, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert ended.returncode == 0, ended.stderr
    assert fedcss.Result(info / "runs" / "tiny").summary["strategy"] == "anchored"


@pytest.mark.parametrize(
    ("text", "cause"), [("def (", "SyntaxError"), ("", "defines 0 complete strategies")]
)
def test_a_faulty_file_is_named(tmp_path, text, cause):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(fedcss.InputError, match=f"mine.py: {cause}"):
        fedcss.check(tiny.write(tmp_path, tiny.SEGMENTATION, strategy={"name": "mine.py"}))
