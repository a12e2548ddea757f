"""Manifests and folders, as people really save them."""

import shutil

import numpy as np
import openpyxl
import pytest
import tiny
from PIL import Image

import fedcss
from fedcss import InputError
from fedcss.data.manifest import Manifest
from fedcss.data.source import PARTS
from fedcss.data.view import Example, View

PIXELS = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
LABELS = np.zeros((48, 64), np.uint8)
LABELS[8:24, 8:32], LABELS[28:44, 24:56] = 1, 2
TABLE = "image,label,group\npics/a.png,mel,007\npics/b.png,nv,8\npics/é.png,nv,8\n"


def listed(folder, table, name="list.csv"):
    (folder / "pics").mkdir(exist_ok=True)
    for stem in ("a", "b", "é"):
        (folder / "pics" / f"{stem}.png").touch()
    if table:
        (folder / name).write_text(table, encoding="utf-8", newline="")
    items = Manifest(format="manifest", manifest=folder / name).catalogue("classification")
    return [(item.id, item.classes[0], item.group) for item in items]


@pytest.mark.parametrize(
    "table",
    [
        TABLE.replace(",", ";"),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Image\nStudy 4, spring,\n\n" + TABLE.replace("\n", "\n,,\n"),
        TABLE.replace("image,label,group", "Image , LABEL,Group"),
        TABLE.replace("pics/", "pics\\"),
        TABLE.replace("pics/", "C:\\Users\\me\\study\\pics\\"),
        TABLE.replace("pics/", "").replace(".png", ""),
        TABLE.replace("pics/a.png", "Pics/A.PNG").replace("é", "e\u0301"),
        "image,nv,group,mel\npics/a.png,0.0,007,1.0\npics/b.png,1,8,0\npics/é.png,TRUE,8.0,\n",
    ],
)
def test_a_manifest_as_people_save_it(tmp_path, table):
    assert listed(tmp_path, table) == [("a", "mel", "007"), ("b", "nv", "8"), ("é", "nv", "8")]


def test_a_workbook_keeps_the_zeros_that_it_shows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["A title"], [], ["Image", "Label", "Group"], ["a", "mel", 7]):
        book.active.append(row)
    book.active["C4"].number_format = "000"
    book.save(tmp_path / "list.xlsx")
    assert listed(tmp_path, None, "list.xlsx") == [("a", "mel", "007")]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (TABLE + "pics/c.png,nv,1\n", "line 5: there is no file 'pics/c.png'"),
        (TABLE + "other/a.png,nv,1\n", "line 5: there is no file"),
        (TABLE + "a,nv,1\n", "line 5: a.png is already listed in line 2"),
        (TABLE.replace("mel", ""), "line 2: has no label"),
        (TABLE.replace("007", ""), "line 2: has no group"),
        ("image,x,y\na,1,1\nb,0,1\n", "line 2: expected one 1, but found x = 1, y = 1"),
        ("image,label,split\na,mel,holdout\n", "the split is 'holdout'"),
        ("image,diagnosis\na,mel\n", "has no column label"),
    ],
)
def test_a_faulty_manifest_is_named_with_its_line(tmp_path, table, cause):
    with pytest.raises(InputError, match=f"list.csv.*{cause}"):
        listed(tmp_path, table)


def described(folder, base, form):
    """The `data` of a synthetic scenario's images, saved as files with the very same split."""
    (plan,) = fedcss.check(tiny.write(folder, base))
    source, segmenting, lines = plan.source, base["task"] == "segmentation", []
    names = source.class_names(base["task"])
    for part, item in (
        (p, i) for held in plan.client_data.values() for p in PARTS for i in held.items[p]
    ):
        below = (
            f"{item.columns['source']}/{part}/{'x' if segmenting else item.classes[0]}/{item.group}"
        )
        (folder / "images" / below).mkdir(parents=True, exist_ok=True)
        source.image(item).save(folder / "images" / below / f"{item.id}.png")
        label = item.classes[0]
        if segmenting:
            (folder / "masks" / below).mkdir(parents=True, exist_ok=True)
            view = View("", source, (Example(item, names),), names)
            label = f"masks/{below}/{item.id}_mask.png"
            Image.fromarray(view.label_maps(("background", *names))[0]).save(folder / label)
        lines.append(
            f"images/{below}/{item.id}.png,{label},{item.columns['source']},{item.group},{part}\n"
        )
    header = f"image,{'mask' if segmenting else 'label'},source,group,split\n"
    (folder / "list.csv").write_text(header + "".join(reversed(lines)))
    data = {
        "format": form,
        "image_size": 32,
        "classes": {n: at for at, n in enumerate(names, 1) if segmenting},
    }
    if form == "manifest":
        return data | {"manifest": "list.csv"}
    places = {"images": "images", "masks": "masks"} if segmenting else {"root": "images"}
    return data | places | {"levels": ["source", "split", "label", "group"]}


@pytest.mark.parametrize("form", ["manifest", "folders"])
@pytest.mark.parametrize("task", ["segmentation", "classification"])
def test_the_same_data_described_anew_give_the_same_result(tmp_path, task, form):
    base = (
        tiny.CLASSIFICATION
        if task == "classification"
        else tiny.SEGMENTATION | {"strategy": {"name": "mib"}}
    )
    again = tiny.run(tmp_path, base, data=described(tmp_path, base, form), name="again")
    assert tiny.outputs(again.path) == tiny.outputs(tiny.run(tmp_path, base).path)


def class_folders(root, names=("mel", "nv"), count=10, seed=0):
    random = np.random.default_rng(seed)
    for shade, name in enumerate(names):
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = (
                random.integers(60, size=(8, 8, 3), dtype=np.uint8)
                + 150 * np.eye(3, dtype=np.uint8)[shade]
            )
            Image.fromarray(pixels).save(root / name / f"{name}{number}.png")


def on_folders(folder, **changes):
    keys = {
        "data": {"format": "folders", "root": "data", "image_size": 32},
        "sites": {"count": 1},
        "privacy": {"min_count": 3},
    }
    return tiny.write(folder, tiny.CLASSIFICATION, **keys | changes)


def test_check_finds_every_unreadable_file_and_tells_of_strays_and_copies(tmp_path):
    class_folders(data := tmp_path / "data")
    (data / "mel" / "notes.txt").write_bytes(b"\xff")
    shutil.copy(data / "nv" / "nv0.png", data / "nv" / "twin.png")
    (plan,) = fedcss.check(on_folders(tmp_path))
    assert all(name in " ".join(plan.remarks) for name in ("notes.txt", "twin.png"))
    groups = {
        item.id: item.group for part in plan.client_data["site-1"].items.values() for item in part
    }
    assert groups["twin"] == groups["nv0"]
    (data / "mel" / "mel1.png").write_bytes((data / "mel" / "mel1.png").read_bytes()[:60])
    (data / "mel" / "mel2.png").write_text("not a picture")
    with pytest.raises(InputError, match=r"mel1.png: not a readable.*\n.*mel2.png: not a readable"):
        fedcss.check(on_folders(tmp_path))


def test_a_copy_that_straddles_a_given_split_is_refused(tmp_path):
    class_folders(tmp_path / "data" / "train")
    class_folders(tmp_path / "data" / "test", seed=1)
    shutil.copy(tmp_path / "data/train/nv/nv0.png", tmp_path / "data/test/nv/copy.png")
    with pytest.raises(InputError, match=r"copy.png is in test and .*nv0.png in train"):
        fedcss.check(on_folders(tmp_path))


def test_each_site_may_have_data_of_its_own(tmp_path):
    class_folders(tmp_path / "a")
    class_folders(tmp_path / "b", ("MEL", "nv", "bcc"), seed=1)
    sites = {
        "a": {"data": {"root": "a"}, "arrivals": [{"step": 0, "classes": ["mel", "nv"]}]},
        "b": {"data": {"root": "b"}, "arrivals": [{"step": 1, "classes": ["mel", "bcc"]}]},
    }
    path = on_folders(tmp_path, data={"format": "folders", "image_size": 32}, sites=sites)
    assert "the class 'MEL' is read as 'mel'" in fedcss.check(path)[0].remarks
    sweep = {"sweep.strategy.name": ["ncm", "joint"], "training.updates": 1}
    first, _ = fedcss.run(
        path, tmp_path / "runs", overrides=sweep, backend="serial", progress=False
    )
    assert first.final["mean_class_recall"] == 100
    (again,) = fedcss.run(
        first.path / "scenario.yaml", tmp_path / "again", backend="serial", progress=False
    )
    assert tiny.outputs(again.path) == tiny.outputs(first.path)


def test_embeddings_need_neither_images_nor_a_backbone(tmp_path):
    labels = np.arange(200) % 2
    np.save(
        tmp_path / "e.npy", np.random.default_rng(0).normal(size=(200, 16)) + 9 * np.eye(16)[labels]
    )
    (tmp_path / "list.csv").write_text(
        "image,label\n" + "".join(f"{n:04},{'ab'[c]}\n" for n, c in enumerate(labels))
    )
    data = {"format": "manifest", "manifest": "list.csv", "embeddings": "e.npy"}
    result = tiny.run(tmp_path, tiny.CLASSIFICATION, data=data, sites={"count": 2}, model={})
    assert result.final["mean_class_recall"] == 100
    table = fedcss.predict(result, tmp_path / "e.npy", tmp_path / "out")
    assert [line.split(",")[1] for line in table.read_text().splitlines()[1:]] == list("ab" * 100)


def frames(folder, mask_name):
    """Twelve frames: the first is healthy, and the others show a polyp with a void rim."""
    for number in range(12):
        for path in (
            folder / f"Original/{number}.png",
            folder / "Ground Truth" / mask_name.format(number),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(48, 64, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"Original/{number}.png")
        Image.fromarray((LABELS == 1) & bool(number)).save(path)


@pytest.mark.parametrize(
    ("mask_name", "name"),
    [("{}.png", "lesion"), ("{}_polyp.tif", "polyp"), ("polyp/{}.png", "polyp")],
)
def test_init_recognises_images_and_masks_and_keeps_the_healthy_frame(tmp_path, mask_name, name):
    frames(tmp_path / "data", mask_name)
    path = fedcss.init(tmp_path / "data", tmp_path / "s.yaml")
    (plan,) = fedcss.check(path, {"model.pretrained": False, "data.split.validation": 0})
    held = plan.client_data["hospital"]
    assert plan.steps[-1].classes == ("background", name)
    assert len(held.deliveries[0].items) == len(held.items["train"])
    assert sum(not item.classes for part in held.items.values() for item in part) == 1
    (sheet,) = fedcss.overlays(plan, tmp_path / "overlays")
    assert (0, 200, 255) in {colour for _, colour in Image.open(sheet).getcolors(10**6)}


def test_a_mask_of_another_size_or_without_an_image_is_named(tmp_path):
    frames(tmp_path, "{}.png")
    path = fedcss.init(tmp_path, tmp_path / "s.yaml")
    Image.new("L", (5, 5), 255).save(tmp_path / "Ground Truth/3.png")
    with pytest.raises(InputError, match=r"3.png: the mask measures 5 x 5, but its image 64 x 48"):
        fedcss.check(path, {"model.pretrained": False})
    (tmp_path / "Ground Truth/3.png").rename(tmp_path / "Ground Truth/33.png")
    with pytest.raises(InputError, match=r"33.png: matches no image.*\n.*3.png: has no mask"):
        fedcss.check(path, {"model.pretrained": False})


def test_void_pixels_are_not_scored(tmp_path):
    for folder, image in (
        ("i", Image.fromarray(PIXELS).resize((64, 48))),
        ("m", Image.fromarray(LABELS)),
    ):
        (tmp_path / folder).mkdir()
        for number in range(5):
            image.point(lambda value, n=number, f=folder: value ^ n * (f == "i")).save(
                tmp_path / folder / f"{number}.png"
            )
    data = {
        "format": "folders",
        "images": "i",
        "masks": "m",
        "classes": {"a": 1},
        "ignore": 2,
        "image_size": 32,
    }
    result = tiny.run(
        tmp_path, tiny.SEGMENTATION, data=data, sites={"count": 1}, strategy={"name": "mib"}
    )
    scored = result.confusion.query("part == 'test'")["count"].sum()
    assert scored == pytest.approx(32 * 32 * (LABELS != 2).mean(), rel=0.03)


def test_init_on_class_folders_and_a_manifest_with_odd_names(tmp_path):
    class_folders(tmp_path / "data", ("no", "1", "a: [b]"), count=20)
    offline = {"model": tiny.CLASSIFICATION["model"], "data.image_size": 32}
    (result,) = fedcss.run(
        fedcss.init(tmp_path / "data", tmp_path / "s.yaml"),
        tmp_path / "runs",
        overrides=offline,
        backend="serial",
        progress=False,
    )
    assert sorted(result.summary["classes"]) == ["1", "a: [b]", "no"]
    rows = (
        f"{path.parent.name}/{path.name};{path.parent.name};Site {at % 2}\n"
        for at, path in enumerate(sorted(tmp_path.glob("data/*/*")))
    )
    (tmp_path / "data" / "list.csv").write_text("image;label;site\n" + "".join(rows))
    assert list(
        fedcss.check(fedcss.init(tmp_path / "data", tmp_path / "t.yaml"), offline)[0].sites
    ) == ["Site 0", "Site 1"]
    with pytest.raises(InputError, match="exists already"):
        fedcss.init(tmp_path / "data", tmp_path / "t.yaml")
