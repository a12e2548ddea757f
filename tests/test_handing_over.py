"""A bundle is enough to predict, with fedcss or with ONNX Runtime."""

import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tiny
from onnx import helper
from PIL import Image

import fedcss
from fedcss.data.view import scoring_view
from fedcss.experiment.finished.onnx import strip_origins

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
        plan.source, next(iter(plan.client_data.values())), "test", plan.steps[-1].classes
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
    assert "ONNX Runtime 1.25" in (bundle / "README.md").read_text("utf-8")
    (bundle / "report.html").unlink()
    assert fedcss.write_report(bundle).is_file()
    content = b"".join(path.read_bytes() for path in bundle.rglob("*.*"))
    assert not any(
        secret in content
        for secret in (b"case-0", b"tion-000", str(tmp_path).encode(), b"site-packages")
    )


def test_a_bundle_has_its_extractor_without_the_checkpoints_notes(tmp_path):
    import timm
    import torch

    weights = timm.create_model("test_resnet", num_classes=0).state_dict()
    torch.save({"state_dict": weights, "data": "/home/kim/ward-7"}, tmp_path / "ward-7.pth")
    model = {"backbone": "ward-7.pth", "architecture": "test_resnet"}
    result = tiny.run(tmp_path, tiny.CLASSIFICATION, model=model)
    Image.new("RGB", (40, 30), "brown").save(tmp_path / "x.png")
    bundle = fedcss.export(result, tmp_path / "bundle")
    expected = fedcss.predict(result, tmp_path / "x.png", tmp_path / "a").read_text()
    (tmp_path / "ward-7.pth").unlink()
    assert fedcss.predict(bundle, tmp_path / "x.png", tmp_path / "b").read_text() == expected
    assert not any(b"ward-7" in path.read_bytes() for path in bundle.rglob("*.*"))


def test_onnx_loses_its_notes_in_subgraphs_and_functions_too():
    def noted():
        node = helper.make_node("Identity", ["x"], ["y"], doc_string="/home/kim/a.py")
        node.metadata_props.add(key="stack_trace", value="/home/kim/b.py")
        return node

    branch = helper.make_graph([noted()], "branch", [], [], doc_string="/home/kim/c.py")
    choice = helper.make_node("If", ["x"], ["y"], then_branch=branch, else_branch=branch)
    function = helper.make_function("own", "f", ["x"], ["y"], [noted(), choice], [])
    model = helper.make_model(helper.make_graph([choice], "main", [], []), functions=[function])
    strip_origins(model)
    content = model.SerializeToString()
    assert b"/home" not in content and content.count(b"Identity") == 5


def test_someone_with_the_same_data_repeats_a_run_from_its_bundle(tmp_path):
    result = tiny.run(tmp_path, tiny.CLASSIFICATION)
    bundle = fedcss.export(result, tmp_path / "bundle")
    (again,) = fedcss.run(bundle / "scenario.yaml", tmp_path / "again", backend="serial")
    assert again.summary["data_digest"] == fedcss.Result(bundle).summary["data_digest"]
    assert tiny.outputs(again.path) == tiny.outputs(result.path)
