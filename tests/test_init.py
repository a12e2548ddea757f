"""`init` on the layouts of public sets and labelling tools: it is right, or it stops."""

import json
import zlib
from collections import Counter

import numpy as np
import pytest
import yaml
from PIL import Image

import fedcss
from fedcss import InputError

COUNT = 12
OFFLINE = {"model.backbone": "test_resnet", "model.pretrained": False, "data.image_size": 32}


def make(folder, layout):
    """`layout` gives each file's content. `{n}` counts up in a file's name or a table's last line.

    `{half}` counts half as fast, as a patient with two images does, and `{odd}` is 0 or 1.
    """
    counters = [{"n": n, "half": n // 2, "odd": n % 2} for n in range(COUNT)]
    for pattern, content in layout.items():
        for name in dict.fromkeys(pattern.format(**one) for one in counters):
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            elif isinstance(content, list):
                lines = [*content[:-1], *(content[-1].format(**one) for one in counters)]
                path.write_text("\n".join(lines))
            else:
                content(np.random.default_rng(zlib.crc32(name.encode()))).save(path)


def photo(random):
    return Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8))


def twelve_bits(random):
    return Image.fromarray(random.integers(4096, size=(32, 32), dtype=np.uint16))


def mask(value=255):
    pixels = np.zeros((32, 32, *np.shape(value)), np.uint8)
    pixels[8:16, 8:24] = value
    return lambda _: Image.fromarray(pixels)


def study(folder):
    """The images of each class, the number of groups, the parts that the data bring, the sites."""
    (plan,) = fedcss.check(fedcss.init(folder / "data", folder / "s.yaml"), OFFLINE)
    items = [i for held in plan.client_data.values() for part in held.items.values() for i in part]
    return {
        "classes": dict(Counter(name for item in items for name in item.classes)),
        "groups": len({item.group for item in items}),
        "parts": {item.part for item in items} - {None},
        "sites": list(plan.sites),
    }


def expected(classes, groups=None, parts=(), sites=("hospital",)):
    groups = groups or sum(classes.values())
    return {"classes": classes, "groups": groups, "parts": set(parts), "sites": list(sites)}


LESIONS = expected({"lesion": 12})
UNDERSTOOD = {
    "Kvasir-SEG": (
        {
            "Kvasir-SEG/images/cju{n}.jpg": photo,
            "Kvasir-SEG/masks/cju{n}.jpg": mask(),
            "Kvasir-SEG/bboxes.json": json.dumps({f"cju{n}": [] for n in range(COUNT)}).encode(),
        },
        LESIONS,
    ),
    "CVC-ClinicDB with a table of its videos": (
        {
            "Original/{n}.tif": photo,
            "Ground Truth/{n}.tif": mask(),
            "README.txt": b"\xe9",
            "videos.csv": ["frame_id,sequence_id", "{n},{half}"],
        },
        expected({"lesion": 12}, 6),
    ),
    "folders whose names are swapped": (
        {"masks/{n}.png": photo, "images/{n}.png": mask()},
        LESIONS,
    ),
    "NeoPolyp": (
        {"train/a{n}.jpeg": photo, "train_gt/a{n}.jpeg": mask(), "test/b{n}.jpeg": photo},
        LESIONS,
    ),
    "ISIC 2017": (
        {
            "Training_Data/ISIC_{n}.jpg": photo,
            "Training_Data/ISIC_{n}_superpixels.png": photo,
            "Training_Part1_GroundTruth/ISIC_{n}_segmentation.png": mask(),
        },
        LESIONS,
    ),
    "ISIC 2019": (
        {
            "Input/ISIC_{n}.jpg": photo,
            "GroundTruth.csv": b"image,MEL,NV,UNK\n"
            + b"".join(b"ISIC_%d,%d.0,%d.0,0.0\n" % (n, n < 6, n >= 6) for n in range(COUNT)),
            "Metadata.csv": ["image,anatom_site_general,lesion_id", "ISIC_{n},torso,L{half}"],
        },
        expected({"MEL": 6, "NV": 6}, 6),
    ),
    "ISIC 2020": (
        {
            "train/ISIC_{n}.jpg": photo,
            "test/ISIC_9{n}.jpg": photo,
            "train.csv": ["image_name,patient_id,target", "ISIC_{n},IP_{half},{odd}"],
            "test.csv": ["image_name,patient_id", "ISIC_9{n},IP_9{half}"],
        },
        expected({"0": 6, "1": 6}, 6),
    ),
    "PAD-UFES": (
        {
            "imgs_part_{odd}/PAT_{half}_{n}.png": photo,
            "metadata.csv": [
                "patient_id,lesion_id,smoke,itch,diagnostic,img_id",
                "PAT_{half},{n},True,False,D{odd},PAT_{half}_{n}.png",
            ],
        },
        expected({"D0": 6, "D1": 6}, 6),
    ),
    "BUSI": (
        {
            "benign/benign ({n}).png": photo,
            "benign/benign ({n})_mask.png": mask(),
            "benign/benign (1)_mask_1.png": mask(),
            "malignant/malignant ({n}).png": photo,
            "malignant/malignant ({n})_mask.png": mask(),
            "normal/normal ({n}).png": photo,
            "normal/normal ({n})_mask.png": mask(0),
        },
        expected({"benign": 12, "malignant": 12}, 36),
    ),
    "parts that each have images and masks": (
        {
            f"{part}/{folder}/{{n}}.png": content
            for part in ("train", "val", "test")
            for folder, content in (("images", photo), ("masks", mask()))
        },
        expected({"lesion": 36}, parts=["train", "validation", "test"]),
    ),
    "CVAT": (
        {
            "JPEGImages/f{n}.jpg": photo,
            "SegmentationClass/f{n}.png": mask([48, 112, 32]),
            "SegmentationObject/f{n}.png": mask([128, 0, 0]),
            "ImageSets/Segmentation/default.txt": ["f{n}"],
            "labelmap.txt": b"# label:color_rgb\nbackground:0,0,0::\npolyp:48,112,32::\n",
        },
        expected({"polyp": 12}),
    ),
    "nnU-Net": (
        {
            "imagesTr/case_{n}_0000.png": photo,
            "labelsTr/case_{n}.png": mask(1),
            "imagesTs/case_9{n}_0000.png": photo,
            "dataset.json": b'{"labels": {"background": 0, "tumour": 1}}',
        },
        expected({"tumour": 12}),
    ),
    "Roboflow's masks of augmented copies": (
        {
            f"{part}/{part}{{half}}_jpg.rf.a{{n}}{ending}": content
            for part in ("train", "test")
            for ending, content in ((".jpg", photo), ("_mask.png", mask(1)))
        }
        | {"train/_classes.csv": b"Pixel Value, Class\n0, background\n1, polyp\n"},
        expected({"lesion": 24}, 12, ["train", "test"]),
    ),
    "a manifest with mask_path": (
        {
            "images/f{n}.png": photo,
            "masks/f{n}.png": mask(),
            "list.csv": ["image,mask_path,label", "images/f{n}.png,masks/f{n}.png,c{odd}"],
        },
        expected({"c0": 6, "c1": 6}),
    ),
    "a manifest in Unicode text, with hospitals": (
        {
            "north/f{n}.png": photo,
            "list.txt": "\r\n".join(
                ["file\tclass\thospital", *(f"f{n}\tc{n % 2}\tH{n // 6}" for n in range(COUNT))]
            ).encode("utf-16"),
        },
        expected({"c0": 6, "c1": 6}, sites=["H0", "H1"]),
    ),
    "class folders with an unlabelled test folder": (
        {"train/cat/{n}.png": photo, "train/dog/{n}.png": photo, "test/{n}.png": photo},
        expected({"cat": 12, "dog": 12}, parts=["train"]),
    ),
    "classes that share their file names": (
        {f"{part}/{name}/{{n}}.png": photo for part in ("train", "test") for name in ("0", "1")},
        expected({"0": 24, "1": 24}, parts=["train", "test"]),
    ),
    "a class called train": (
        {
            f"{part}/{c}/{c}{{n}}.png": photo
            for part in ("train", "test")
            for c in ("train", "predator")
        },
        expected({"train": 24, "predator": 24}, parts=["train", "test"]),
    ),
    "twelve bits": (
        {f"{name}/{name}{{n}}.png": twelve_bits for name in "xy"},
        expected({"x": 12, "y": 12}),
    ),
    "a patient in two classes": (
        {"x/P{half}/a{n}.png": photo, "y/P1{half}/b{n}.png": photo, "y/P1/c{odd}.png": photo},
        expected({"x": 12, "y": 14}, 12),
    ),
    "classes within patients": (
        {"patient{n}/x/a.png": photo, "patient{n}/y/a.png": photo},
        expected({"x": 12, "y": 12}, 12),
    ),
    "sites within classes": (
        {f"{c}/{site}/{{n}}.png": photo for c in ("x", "y") for site in ("north", "south")},
        expected({"x": 24, "y": 24}, sites=["north", "south"]),
    ),
    "diagnoses within sites": (
        {f"{site}/{c}/{{n}}.png": photo for site in ("H1", "H2") for c in ("benign", "x")},
        expected({"benign": 24, "x": 24}, sites=["H1", "H2"]),
    ),
    "patients in file names": (
        {"x/patient{half}_{n}.png": photo, "y/patient9{half}_{n}.png": photo},
        expected({"x": 12, "y": 12}, 12),
    ),
}


@pytest.mark.parametrize("name", UNDERSTOOD)
def test_init_writes_the_right_study(tmp_path, name):
    layout, right = UNDERSTOOD[name]
    make(tmp_path / "data", layout)
    assert study(tmp_path) == right


TWO_FOLDERS = {"a/f{n}.png": photo, "b/g{n}.png": photo}
REFUSED = {
    "MedMNIST": ({"dermamnist.npz": b"PK"}, r"holds no image, only 1 \.npz"),
    "one flat folder": ({"cat.{n}.png": photo}, "no labels"),
    "one folder of images": ({"images/{n}.png": photo}, "no labels"),
    "batches": ({"part_1/a{n}.png": photo, "part_2/b{n}.png": photo}, "no labels"),
    "patients without classes": ({"case{n}/{odd}.png": photo}, "no labels"),
    "ISIC 2016": (TWO_FOLDERS | {"truth.csv": ["f{n},benign"]}, r"truth\.csv: found no header"),
    "a table in a code page": (
        TWO_FOLDERS | {"list.csv": b"image,label\nf1,\xb5\n"},
        r"list\.csv: not UTF-8",
    ),
    "a table of unknown columns": (
        TWO_FOLDERS | {"list.csv": ["image,Befund", "f{n},x{odd}"]},
        "none of 'image', 'Befund'",
    ),
    "COCO": (
        TWO_FOLDERS | {"coco.json": json.dumps([f"f{n}.png" for n in range(COUNT)]).encode()},
        r"coco\.json: may hold the labels",
    ),
    "YOLO": (
        {"images/{odd}/f{n}.png": photo, "labels/{odd}/f{n}.txt": b"0 .5 .5 .1 .1"},
        "may hold the labels",
    ),
    "a table that is not text": (TWO_FOLDERS | {"all.parquet": b"PAR1"}, "may hold the labels"),
    "LabelMe": (TWO_FOLDERS | {"a/f{n}.json": b"{}"}, "may hold the labels"),
    "Roboflow's boxes": (
        TWO_FOLDERS | {"a/_annotations.csv": ["filename,class,xmin", "f{n}.png,c{odd},3"]},
        "'xmin' looks like boxes",
    ),
    "Label Studio's outlines": (
        TWO_FOLDERS | {"export.csv": ["image,label", "/data/upload/a/f{n}.png,[{n}]"]},
        "'label' looks like boxes",
    ),
    "Cityscapes": (
        {
            "leftImg8bit/train/ulm/ulm_{n}_leftImg8bit.png": photo,
            "gtFine/train/ulm/ulm_{n}_gtFine_labelIds.png": mask(7),
            "gtFine/train/ulm/ulm_{n}_gtFine_color.png": mask([128, 64, 128]),
        },
        "gtFine look like masks",
    ),
    "masks of two readers": (
        {"images/{n}.png": photo, "reader1/{n}.png": mask(), "reader2/{n}.png": mask()},
        "several folders that look like masks",
    ),
    "masks under unknown names": (
        {"Bilder/{n}.png": photo, "Umrisse/u{n}.png": mask()},
        "Umrisse look like masks",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_init_says_what_it_cannot_read(tmp_path, name):
    layout, cause = REFUSED[name]
    make(tmp_path / "data", layout)
    with pytest.raises(InputError, match=cause):
        fedcss.init(tmp_path / "data", tmp_path / "s.yaml")
    assert not (tmp_path / "s.yaml").exists()


OPEN = {
    "two columns of classes": (
        {"f{n}.png": photo, "list.csv": ["image,diagnosis,target", "f{n},d{odd},{odd}"]},
        {"data.columns.label": "diagnosis"},
    ),
    "folds": (
        {"f{n}.png": photo, "list.csv": ["image,label,fold", "f{n},d{odd},{half}"]},
        {"data.columns.split": None},
    ),
    "sites or classes": (
        {f"{outer}/{inner}/{{n}}.png": photo for outer in "ab" for inner in "xy"},
        {"data.levels": ["site", "label"]},
    ),
    "classes in folders or in a column": (
        {"ward{odd}/f{n}.png": photo, "list.csv": ["image,patient,Befund", "f{n},{half},{odd}"]},
        {"data.columns.label": "Befund", "data.levels": "ward", "sites": {"count": 1}},
    ),
    "labels for patients": (
        TWO_FOLDERS | {"clinical.csv": ["patient,diagnosis", "P{n},d{odd}"]},
        {"data.metadata": None},
    ),
    "Pascal VOC": (
        {
            "JPEGImages/f{n}.jpg": photo,
            "SegmentationClass/f{n}.png": mask(1),
            "ImageSets/train.txt": ["f{half}"],
            "ImageSets/val.txt": ["f1{odd}"],
        },
        {"data.metadata": None},
    ),
}


@pytest.mark.parametrize("name", OPEN)
def test_init_writes_the_scenario_and_names_the_key_that_is_open(tmp_path, name):
    layout, answer = OPEN[name]
    make(tmp_path / "data", layout)
    with pytest.raises(InputError, match=rf"(?s){next(iter(answer))}.*wrote .*s\.yaml"):
        fedcss.init(tmp_path / "data", tmp_path / "s.yaml")
    assert "training" not in yaml.safe_load((tmp_path / "s.yaml").read_text())
    assert len(fedcss.check(tmp_path / "s.yaml", OFFLINE | answer)) == 1
