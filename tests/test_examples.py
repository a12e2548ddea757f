"""Every example in docs/examples is short, runs on Ray, resumes exactly and exports."""

import json
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image, ImageDraw

import fedcss
from fedcss.store.journal import Journal

pytestmark = pytest.mark.long

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.yaml"))


def write_outlines(root):
    """The data that outlines.py reads."""
    root.mkdir()
    random, frames = np.random.default_rng(0), []
    for number in range(24):
        image = Image.fromarray(random.integers(60, 200, (40, 48, 3), "u1"))
        lesions = []
        for label, colour, left in (("polyp", "red", 2), ("ulcer", "white", 26)):
            points = (
                np.array([[0, 0], [14, 2], [8, 18]]) + random.integers(6) + [left, 5]
            ).tolist()
            ImageDraw.Draw(image).polygon(list(map(tuple, points)), colour)
            lesions.append({"label": label, "points": points})
        image.save(root / f"{number}.png")
        facts = {"patient": f"p{number}", "hospital": ("north", "south")[number % 2]}
        frames.append({"file": f"{number}.png", "lesions": lesions, **facts})
    (root / "frames.json").write_text(json.dumps(frames))


@pytest.fixture(scope="module")
def on_ray(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    write_outlines(folder / "outlines")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDCSS_DATA", str(folder))
        yield {one.name: one for one in fedcss.run(EXAMPLES, folder / "runs", progress=False)}


def test_each_example_is_short_and_has_its_scenario():
    files = sorted(EXAMPLES.glob("*.py"))
    assert [file.stem for file in files] == NAMES
    assert all(len(file.read_text("utf-8").splitlines()) < 60 for file in files)


@pytest.mark.parametrize("name", NAMES)
def test_a_serial_run_that_is_broken_off_ends_as_the_one_on_ray(
    on_ray, name, tmp_path, monkeypatch, fresh_cache
):
    commit = Journal.commit

    def interrupt(journal, entry):
        """Stop between two rounds of the second step."""
        commit(journal, entry)
        if any(
            (one.step, one.round, one.receiver) == (1, 0, "server") and one.kind == "weights"
            for one in entry.messages
        ):
            raise KeyboardInterrupt

    arguments = EXAMPLES / f"{name}.yaml", tmp_path
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "commit", interrupt)
        fedcss.run(*arguments, backend="serial", progress=False)
    (resumed,) = fedcss.run(*arguments, backend="serial", progress=False)
    assert tiny.outputs(resumed.path) == tiny.outputs(on_ray[name].path)


@pytest.mark.parametrize("name", NAMES)
def test_a_bundle_has_the_code_and_predicts_as_its_run_once_trusted(on_ray, name, tmp_path):
    bundle, picture = fedcss.export(on_ray[name], tmp_path / "bundle"), tiny.picture(tmp_path)
    assert (bundle / "code" / f"{name}.py").read_text() == (EXAMPLES / f"{name}.py").read_text()
    assert "--trust-code" in (bundle / "README.md").read_text()
    assert str(EXAMPLES) not in (bundle / "scenario.yaml").read_text()
    with pytest.raises(fedcss.InputError, match="--trust-code"):
        fedcss.predict(bundle, picture, tmp_path / "theirs")
    theirs = fedcss.predict(bundle, picture, tmp_path / "theirs", trust_code=True)
    ours = fedcss.predict(on_ray[name], picture, tmp_path / "ours")
    assert theirs.read_text() == ours.read_text()
