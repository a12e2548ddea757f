"""`predict` and `export`."""

import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tiny
from PIL import Image

import fedcss
from fedcss.data.view import scoring_view
from fedcss.experiment.finished.suppression import shown_cells

LONGER = {"rounds": 1, "updates": 25, "batch_size": 8, "learning_rate": 0.01}
RUNS = {
    "gmm": tiny.CLASSIFICATION,
    "icarl": tiny.CLASSIFICATION
    | {
        "strategy": {"name": "icarl", "classifier": "nearest_mean"},
        "training": LONGER,
        "privacy": {"min_count": 5},
    },
    "sure": tiny.SEGMENTATION
    | {"strategy": {"name": "sure"}, "sites": {"count": 1}, "training": LONGER},
    "ridge": tiny.SEGMENTATION
    | {
        "strategy": {"name": "ridge", "features": 32},
        "sites": {"count": 1},
        "model": tiny.SEGMENTATION["model"] | {"layers": 4},
    },
}


def saved_test_images(result, folder):
    (plan,) = fedcss.check(result.path / "scenario.yaml")
    view = scoring_view(
        plan.source, next(iter(plan.holdings.values())), "test", plan.steps[-1].classes
    )
    folder.mkdir()
    for example, pixels in zip(view.examples, view.images(), strict=True):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(folder / f"{example.item.id}.png")
    return view


@pytest.mark.parametrize("name", RUNS)
def test_a_bundle_is_enough_to_predict_and_its_onnx_model_agrees(tmp_path, name):
    result = tiny.run(tmp_path, RUNS[name])
    view, classes = saved_test_images(result, tmp_path / "new"), result.summary["classes"]
    bundle = fedcss.export(result, tmp_path / "bundle", onnx=True)
    shutil.rmtree(tmp_path / "runs")
    table = pd.read_csv(fedcss.predict(bundle, tmp_path / "new", tmp_path / "out"))
    (output,) = onnxruntime.InferenceSession(bundle / "model.onnx").run(
        None, {"images": view.images().astype(np.float32)}
    )
    if "mask" in table:
        masks = np.stack(
            [np.asarray(Image.open(tmp_path / "out" / mask)) for mask in table["mask"]]
        )
        assert (masks == output.argmax(1)).mean() > 0.999 and masks.any()
        assert (masks == view.label_maps(classes)).mean() > 0.6
    else:
        np.testing.assert_allclose(table.iloc[:, 2:], output, atol=2e-3)
        np.testing.assert_allclose(output.sum(1), 1, atol=1e-5)
        assert (
            np.mean(
                [
                    one.classes == (guess,)
                    for one, guess in zip(view.examples, table.prediction, strict=True)
                ]
            )
            > 0.3
        )
    (bundle / "report.html").unlink()
    assert fedcss.write_report(bundle).is_file()
    content = b"".join(path.read_bytes() for path in bundle.rglob("*.*"))
    assert not any(
        secret in content
        for secret in (b"case-0", b"tion-000", str(tmp_path).encode(), b"site-packages")
    )


def test_a_bundle_has_its_extractor_but_no_selected_id_path_or_small_cell(tmp_path):
    import timm
    from safetensors.torch import save_file

    save_file(
        timm.create_model("test_resnet", num_classes=0).state_dict(), tmp_path / "mine.safetensors"
    )
    few = {
        "select": {"id": [f"classification-{n:06}" for n in range(4, 600, 6)]},
        "arrivals": [{"step": 0, "classes": ["nevus"]}],
    }
    sites = {"north": tiny.CLASSIFICATION["sites"]["north"], "few": few}
    result = tiny.run(
        tmp_path,
        tiny.CLASSIFICATION,
        sites=sites,
        model={"backbone": "mine.safetensors", "architecture": "test_resnet"},
    )
    saved_test_images(result, tmp_path / "new")
    bundle = fedcss.Result(fedcss.export(result, tmp_path / "bundle"))
    expected = fedcss.predict(result, tmp_path / "new", tmp_path / "a").read_text()
    (tmp_path / "mine.safetensors").unlink()
    assert fedcss.predict(bundle, tmp_path / "new", tmp_path / "b").read_text() == expected
    text = (bundle.path / "scenario.yaml").read_text()
    assert "classification-0" not in text and str(tmp_path) not in text
    assert "few" in set(result.metrics.site) - set(bundle.metrics.site) - set(bundle.confusion.site)
    assert (
        bundle.metrics.query("site == 'all'").values.tolist()
        == result.metrics.query("site == 'all'").values.tolist()
    )


def test_a_small_cell_cannot_be_had_by_subtraction():
    groups = {("test", site, "mel"): count for site, count in {"a": 3, "b": 12, "c": 40}.items()}
    assert shown_cells(groups, 10) == {("test", "c", "mel")}
    assert len(shown_cells(groups, 3)) == 3


def test_predict_keeps_sizes_and_subfolders_and_overwrites_only_its_own_files(tmp_path):
    result = tiny.run(tmp_path, tiny.SEGMENTATION, strategy={"name": "local"})
    for name in ("a/x.png", "b/x.png", "b/x.jpg"):
        (tmp_path / "new" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (50, 20)).save(tmp_path / "new" / name)
    with pytest.raises(fedcss.InputError, match="pick one of north, south, east"):
        fedcss.predict(result, tmp_path / "new", tmp_path / "out")
    for _ in range(2):
        fedcss.predict(result, tmp_path / "new", tmp_path / "out", site="north")
    assert [Image.open(path).size for path in tmp_path.glob("out/*/*.png")] == [(50, 20)] * 3
    with pytest.raises(fedcss.InputError, match=r"x\.png: would be overwritten"):
        fedcss.predict(result, tmp_path / "new", tmp_path / "new", site="north")
