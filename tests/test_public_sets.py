"""The readers of public sets, on small trees in their published layouts."""

import itertools

import numpy as np
import pytest
import tiny
from PIL import Image

import fedcss
from fedcss.data.endovis import EndoVis
from fedcss.data.isic import ISIC2018, FedISIC2019
from fedcss.data.sd198 import SD198
from fedcss.data.view import Example, View
from fedcss.experiment.planning.survey import survey

SHADES = itertools.count()


def save(path, value=None, size=(40, 32)):
    """A picture unlike any other or, given a value, a mask with it in the lower half."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if value is None:
        return Image.new("RGB", size, tuple(next(SHADES).to_bytes(3))).save(path, "PNG")
    mask = np.zeros(size[::-1], np.uint8)
    mask[size[1] // 2 :] = value
    return Image.fromarray(mask).save(path)


@pytest.fixture
def endovis(tmp_path):
    root = tmp_path / "endovis"
    video = root / "2017/instrument_1_4_training/instrument_dataset_1"
    save(video / "left_frames/frame000.png", size=(1920, 1080))
    save(video / "right_frames/frame000.png")
    save(video / "ground_truth/Left_Prograsp_Forceps_labels/frame000.png", 20, (1920, 1080))
    save(video / "ground_truth/Right_Prograsp_Forceps_labels/frame000.png", 0, (1920, 1080))
    save(video / "ground_truth/Other_labels/frame000.png", 0, (1920, 1080))
    save(root / "2017/instrument_1_4_testing/instrument_dataset_1/left_frames/frame225.png")
    save(root / "2017/instrument_2017_test/instrument_dataset_1/TypeSegmentation/frame225.png", 4)
    for part, stem, value in (
        ("train", "seq_1_frame000", 2),
        ("train", "seq3_frame000", 7),
        ("val", "seq_2_frame000", 4),
    ):
        save(root / f"2018/{part}/images/{stem}.png")
        save(root / f"2018/{part}/annotations/{stem}.png", value)
    return EndoVis(format="endovis", root=root, image_size=32)


def test_endovis_ids_mean_what_their_year_says(endovis):
    items = survey(endovis, "segmentation").items
    assert sorted((item.columns["year"], item.part, *item.classes) for item in items) == [
        ("2017", "test", "vessel sealer"),
        ("2017", "train", "prograsp forceps"),
        ("2018", "test", "monopolar curved scissors"),
        ("2018", "train", "clip applier"),
        ("2018", "train", "prograsp forceps"),
    ]
    full = next(item for item in items if item.masked)
    assert endovis.image(full).size == (1280, 1024)
    maps = View("", endovis, (Example(full, full.classes),), ()).label_maps(
        ("background", *full.classes)
    )
    assert maps.mean() == 0.5


def test_the_endovis_scenario_brings_each_year_at_its_step_and_scores_its_groups(endovis, tmp_path):
    small = {
        "data.root": endovis.root,
        "data.image_size": 32,
        "model": tiny.SEGMENTATION["model"],
        "training": tiny.SEGMENTATION["training"],
        "strategy.replay": None,
        "name": "small",
    }
    held = fedcss.check("endovis", small)[0].client_data["hospital"]
    assert [{name[:4] for name in one.items} for one in held.deliveries] == [{"2017"}, {"2018"}]
    (result,) = fedcss.run(
        "endovis", tmp_path / "runs", overrides=small, backend="serial", progress=False
    )
    assert {"regular", "2017 only"} <= set(result.metrics["class"])


def test_isic2018_reads_columns_by_name_and_groups_by_lesion(tmp_path):
    for name in ("ISIC_1", "ISIC_2", "ISIC_3"):
        save(tmp_path / f"ISIC2018_Task3_Training_Input/{name}.jpg")
    (tmp_path / "ISIC2018_Task3_Training_GroundTruth.csv").write_text(
        "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC\nISIC_1,1.0,0.0,0.0,0.0,0.0,0.0,0.0\nISIC_2,1,0,0,0,0,0,0\n"
    )
    (tmp_path / "ISIC2018_Task3_Test_GroundTruth.csv").write_text(
        "image,AKIEC,BCC,BKL,DF,MEL,NV,VASC\nISIC_3,1,0,0,0,0,0,0\n"
    )
    source = ISIC2018(format="isic2018", root=tmp_path)
    with pytest.raises(fedcss.InputError, match="LesionGroupings"):
        source.catalogue("classification")
    (tmp_path / "ISIC2018_Task3_Training_LesionGroupings.csv").write_text(
        "image,lesion_id\nISIC_1,L\nISIC_2,L\n"
    )
    assert [
        (item.group, *item.classes, item.part) for item in source.catalogue("classification")
    ] == [
        ("L", "mel", "train"),
        ("L", "mel", "train"),
        ("ISIC_3", "akiec", "test"),
    ]


def test_fed_isic2019_splits_by_lesion_unless_asked_for_its_own_split(tmp_path):
    for name in ("ISIC_1", "ISIC_2_downsampled"):
        save(tmp_path / f"ISIC_2019_Training_Input/{name}.jpg")
    (tmp_path / "train_test_split").write_text(
        "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK,target,center,fold,fold2\n"
        "ISIC_1,0,0,0,0,0,0,0,1,0,7,4,train,train_4\n"
        "ISIC_2_downsampled,0,0,0,0,0,0,0,1,0,7,4,test,test_4\n"
        "ISIC_3,1,0,0,0,0,0,0,0,0,0,0,test,test_0\n"
    )
    (tmp_path / "ISIC_2019_Training_Metadata.csv").write_text(
        "image,lesion_id\nISIC_1,L\nISIC_2_downsampled,L\nISIC_4,\n"
    )

    def read(**keys):
        items = FedISIC2019(format="fed-isic2019", root=tmp_path, **keys).catalogue(
            "classification"
        )
        return [(item.group, *item.classes, item.columns["source"], item.part) for item in items]

    assert read(centers=[4]) == [("L", "scc", "msk", None)] * 2
    assert [row[-1] for row in read(centers=[4], official_split=True)] == ["train", "test"]
    with pytest.raises(fedcss.InputError, match="line 4: there is no image ISIC_3"):
        read()


def test_sd198_ranks_its_classes_by_size(tmp_path):
    (tmp_path / "classes.txt").write_text("1 Acne_(Rare)\n2 Beau's_Lines\n")
    (tmp_path / "images.txt").write_text(
        "1 Acne_(Rare)/a b.jpg\n2 Beau's_Lines/b.jpg\n3 Beau's_Lines/c.jpg\n"
    )
    (tmp_path / "image_class_labels.txt").write_text("1 1\n2 2\n3 2\n")
    largest = SD198(format="sd198", root=tmp_path, last_rank=1).catalogue("classification")
    assert [item.classes for item in largest] == [("Beau's_Lines",)] * 2
    (rest,) = SD198(format="sd198", root=tmp_path, first_rank=2).catalogue("classification")
    assert rest.files == (str(tmp_path / "images/Acne_(Rare)/a b.jpg"),)
