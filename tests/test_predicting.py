"""`predict`: what it refuses, how it reads images, and what it leaves alone in `--out`."""

import os

import cohort
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import torch.nn.functional as F
import yaml
from PIL import Image

import fedcss
from fedcss.data.endovis import FULL_FRAME, PICTURE
from fedcss.metrics import enlarging

RIDGE = {
    "strategy": {"name": "ridge", "features": 32, "balance": 1},
    "sites": {"count": 1},
    "model": {"backbone": "test_resnet", "pretrained": False, "layers": 4},
}


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    return tiny.run(tmp_path_factory.mktemp("run"), tiny.SEGMENTATION, **RIDGE)


@pytest.fixture
def new(tmp_path):
    """Two folders of images, which share a name."""
    for at, name in enumerate(("a/x.png", "a/y.jpg", "b/x.png")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (50 + at, 20), "orange").save(tmp_path / name)
    return tmp_path


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_then_b_then_a_keeps_every_mask_and_row(segmenter, new):
    Image.new("RGB", (9, 9)).save(new / "b" / os.fsdecode(b"z\xe9.png"))
    for name in "aba":
        table = pd.read_csv(fedcss.predict(segmenter, new / name, new / "out"))
    assert table["mask"].tolist()[:3] == ["x.png", "y.png", "x-2.png"] and len(table) == 4
    for image, mask in table.values[:3]:
        assert Image.open(image).size == Image.open(new / "out" / mask).size


def test_masks_keep_subfolders_and_never_share_a_name(segmenter, new):
    for name in ("b/x.jpg", "b/x.png.bmp", "b/X.tif"):
        Image.new("RGB", (9, 9)).save(new / name)
    table = pd.read_csv(fedcss.predict(segmenter, [new / "a", new / "b"], new / "out"))
    assert len(set(table["mask"].str.lower())) == len(list(new.glob("out/*/*.png"))) == 6
    assert table["mask"].tolist()[:2] == ["a/x.png", "a/y.png"]


def test_masks_inside_the_input_folder_are_not_taken_for_images(segmenter, new):
    for _ in range(2):
        table = pd.read_csv(fedcss.predict(segmenter, new / "a", new / "a" / "masks"))
    assert len(table) == 2


@pytest.mark.parametrize("name", ["predictions.csv", "classes.csv", "x.png"])
def test_someone_elses_file_or_an_edited_one_is_never_replaced(segmenter, new, name):
    (new / "theirs").mkdir()
    (new / "theirs" / name).write_text("image,mask\nx.png,x.png\n")
    fedcss.predict(segmenter, new / "a", new / "edited")
    with (new / "edited" / name).open("ab") as file:
        file.write(b"checked")
    before = files(new)
    for out, cause in {"theirs": "no record of writing it", "edited": "has been edited"}.items():
        with pytest.raises(fedcss.InputError, match=f"{name}: would be overwritten.*{cause}"):
            fedcss.predict(segmenter, new / "a", new / out)
    assert files(new) == before


def test_an_edited_mask_stays_while_other_images_are_added(segmenter, new):
    fedcss.predict(segmenter, new / "a", new / "out")
    (new / "out" / "x.png").write_bytes(b"corrected")
    assert len(pd.read_csv(fedcss.predict(segmenter, new / "b", new / "out"))) == 3
    assert (new / "out" / "x.png").read_bytes() == b"corrected"


def test_nothing_changes_for_an_input_in_the_way_or_an_unreadable_image(segmenter, new):
    fedcss.predict(segmenter, new / "a", new / "out")
    (new / "b" / "z.png").write_text("not a picture")
    before = files(new)
    for images, out, message in [
        ("a", "a", "x.png: would be overwritten, and it is one of the images"),
        ("b", "out", "z.png: not a readable image"),
        ("a", "b/x.png/below", "x.png is not a folder"),
    ]:
        with pytest.raises(fedcss.InputError, match=message):
            fedcss.predict(segmenter, new / images, new / out)
    assert files(new) == before


def test_one_table_never_mixes_two_models(segmenter, new):
    other = tiny.run(new, tiny.SEGMENTATION, seed=1, **RIDGE)
    fedcss.predict(segmenter, new / "a", new / "out")
    with pytest.raises(fedcss.InputError, match="another model's predictions"):
        fedcss.predict(other, new / "b", new / "out")
    assert len(pd.read_csv(fedcss.predict(other, new / "a", new / "out"))) == 2


def test_each_sites_own_model_needs_its_name_and_says_what_it_has_not_seen(new, capsys):
    training = {"rounds": 1, "updates": 1, "batch_size": 2}
    result = tiny.run(new, tiny.SEGMENTATION, strategy={"name": "local"}, training=training)
    with pytest.raises(fedcss.InputError, match="pick one of north, south, east"):
        fedcss.predict(result, new / "a", new / "out")
    fedcss.predict(result, new / "a", new / "out", site="north")
    assert "north has no training image of them: bleeding, tumour" in capsys.readouterr().err


@pytest.mark.parametrize(
    "changes",
    [
        RIDGE | {"privacy": {"min_count": 1000}},
        RIDGE | {"privacy": {"min_count": 30}},
        {
            "strategy": {"name": "finetune"},
            "sites": {"count": 1},
            "participation": {"dropout": 1},
        },
    ],
    ids=["no sum", "only the background", "no weights"],
)
def test_a_model_in_which_nothing_was_released_is_refused(new, changes):
    result = tiny.run(new, tiny.SEGMENTATION, **changes)
    with pytest.raises(fedcss.InputError, match="nothing was released"):
        fedcss.predict(result, new / "a", new / "out")
    assert not (new / "out").exists()


def test_withheld_classes_are_named_by_the_run_and_by_its_bundle(tmp_path, capsys):
    result = cohort.run(tmp_path)
    for run in (result, fedcss.export(result, tmp_path / "bundle")):
        table = pd.read_csv(fedcss.predict(run, tmp_path / "features.npy", tmp_path / "out"))
        assert "cannot predict these withheld classes: rare" in capsys.readouterr().err
        assert set(table.prediction) == {"common", "usual"}
    np.save(tmp_path / "narrow.npy", np.ones((2, 5)))
    with pytest.raises(fedcss.InputError, match=r"narrow\.npy: has 5 features"):
        fedcss.predict(result, tmp_path / "narrow.npy", tmp_path / "out")


@pytest.mark.parametrize("size", [(301, 170), (20, 9), (32, 32), (1, 1)])
def test_scores_are_enlarged_as_one_interpolation_would_but_in_bounded_pieces(size, monkeypatch):
    scores = torch.randn(24, 32, 32, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(scores[None], size[::-1], mode="bilinear")[0].argmax(0)
    pieces, between = [], enlarging._between
    monkeypatch.setattr(enlarging, "MOST_SCORES", 20_000)
    monkeypatch.setattr(enlarging, "_between", lambda *a: pieces.append(a[0].size) or between(*a))
    assert (
        enlarging.enlarged_labels(scores.numpy(), *size[::-1]) == expected.numpy()
    ).mean() > 0.9999
    assert max(pieces, default=0) <= 20_000


def test_a_photograph_is_predicted_upright(segmenter, new):
    (plan,) = fedcss.check(segmenter.path / "scenario.yaml")
    image = plan.source.image(plan.client_data["site-1"].items["test"][0]).resize((60, 40))
    image.save(new / "a" / "x.png")
    (exif := Image.Exif())[0x0112] = 6
    image.rotate(90, expand=True).save(new / "b" / "x.png", exif=exif)
    fedcss.predict(segmenter, [new / "a", new / "b"], new / "out")
    upright, turned = (np.asarray(Image.open(new / "out" / name / "x.png")) for name in "ab")
    assert upright.any() and np.array_equal(upright, turned)


def test_a_full_endovis_frame_is_cropped_as_it_was_for_scoring(segmenter, new):
    bundle = fedcss.export(segmenter, new / "bundle")
    document = yaml.safe_load((bundle / "scenario.yaml").read_bytes())
    document["data"] = {"format": "endovis", "root": "data", "image_size": 32}
    (bundle / "scenario.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    (plan,) = fedcss.check(segmenter.path / "scenario.yaml")
    picture = plan.source.image(plan.client_data["site-1"].items["test"][0]).resize((1280, 1024))
    (frame := Image.new("RGB", FULL_FRAME)).paste(picture, PICTURE)
    frame.save(new / "frame.bmp")
    picture.save(new / "picture.bmp")
    fedcss.predict(bundle, [new / "frame.bmp", new / "picture.bmp"], new / "out")
    whole, part = (Image.open(new / "out" / name) for name in ("frame.png", "picture.png"))
    assert whole.size == FULL_FRAME and np.array_equal(whole.crop(PICTURE), part)
    assert np.count_nonzero(whole) == np.count_nonzero(part) > 0


def test_a_bundle_reads_twelve_bit_images_by_the_range_that_its_run_was_given(tmp_path):
    random = np.random.default_rng(0)
    for label, brightness in {"dark": 600, "light": 3000}.items():
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(16):
            pixels = brightness + random.integers(0, 900, (32, 32))
            Image.fromarray(pixels.astype(np.uint16)).save(tmp_path / f"data/{label}/{number}.png")
    data = {"format": "folders", "root": "data", "image_size": 32, "pixel_range": [0, 4095]}
    changes = {"data": data, "sites": {"count": 1}, "strategy": {"name": "ncm"}}
    bundle = fedcss.export(tiny.run(tmp_path, tiny.CLASSIFICATION, **changes), tmp_path / "bundle")
    table = pd.read_csv(fedcss.predict(bundle, tmp_path / "data", tmp_path / "out"))
    assert table.prediction.tolist() == ["dark"] * 16 + ["light"] * 16
    document = yaml.safe_load((bundle / "scenario.yaml").read_bytes())
    site = {"data": {"pixel_range": [0, 65535]}, "arrivals": [{"step": 0, "classes": ["dark"]}]}
    (bundle / "scenario.yaml").write_text(yaml.safe_dump(document | {"sites": {"site-1": site}}))
    with pytest.raises(fedcss.InputError, match="say whose applies with --site"):
        fedcss.predict(bundle, tmp_path / "data", tmp_path / "out")
    table = pd.read_csv(fedcss.predict(bundle, tmp_path / "data", tmp_path / "out", site="site-1"))
    assert set(table.prediction) == {"dark"}
