import numpy as np
import pytest
from PIL import Image

from fedcss import InputError
from fedcss.data.edd2020 import EDD2020
from fedcss.data.ham10000 import HAM10000
from fedcss.data.inspection import inspect
from fedcss.data.view import Example, View

TABLE = """\
lesion_id,image_id,dx,dataset
007,ISIC_1,mel,Wien
007,ISIC_2,mel,Wien
8,ISIC_3,nv,Zürich
"""


def save_mask(path, rows):
    mask = np.zeros((32, 32), np.uint8)
    mask[rows] = 255
    Image.fromarray(mask).save(path)


@pytest.fixture
def edd(tmp_path):
    for folder in ("originalImages", "masks"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "Thumbs.db").write_bytes(b"\xff")
    for name, kind in (("AJ0019", "JPEG"), ("AJ0020", "BMP")):
        Image.new("RGB", (32, 32), "red").save(
            tmp_path / f"originalImages/EDD2020_{name}.jpg", kind
        )
        save_mask(tmp_path / f"masks/EDD2020_{name}_BE.tif", slice(0, 20))
    save_mask(tmp_path / "masks/EDD2020_AJ0020_cancer.tif", slice(10, 30))
    return EDD2020(format="edd2020", root=tmp_path, image_size=32)


def ham(root, table=TABLE, name="HAM10000_metadata", encoding="utf-8"):
    for number in (1, 2, 3):
        folder = root / f"HAM10000_images_part_{1 + number % 2}"
        folder.mkdir(exist_ok=True)
        Image.new("RGB", (4, 3)).save(folder / f"ISIC_{number}.jpg")
    (root / name).write_bytes(table.encode(encoding))
    return HAM10000(format="ham10000", root=root).catalogue("classification")


def test_edd2020_groups_near_duplicates_and_reads_a_bmp_called_jpg(edd):
    first, second = edd.catalogue("segmentation")
    assert (first.group, first.columns["source"]) == (second.group, "AJ")
    assert edd.image(second).getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize(
    ("labelled", "rows"), [(("BE", "cancer"), [1, 2, 2, 0]), (("BE",), [1, 0, 0, 0])]
)
def test_edd2020_paints_one_true_map_whatever_is_labelled(edd, labelled, rows):
    view = View("site", edd, (Example(edd.catalogue("segmentation")[1], labelled),), labelled)
    assert view.label_maps(("background", "BE", "cancer"))[0, [5, 15, 25, 31], 0].tolist() == rows


def test_edd2020_names_a_stray_mask_and_a_frame_without_one(edd):
    (edd.root / "masks/EDD2020_AJ0019_BE.tif").rename(edd.root / "masks/EDD2020_AJ0019_EB.tif")
    with pytest.raises(InputError, match=r"(?s)AJ0019_EB.tif: expected.*AJ0019.jpg: has no mask"):
        edd.catalogue("segmentation")


def test_a_mask_of_another_size_and_a_broken_image_are_named(edd):
    first, second = edd.catalogue("segmentation")
    Image.new("L", (8, 8)).save(first.files[1])
    with pytest.raises(InputError, match=r"AJ0019_BE.tif: the mask measures 8 x 8"):
        list(inspect(edd, "segmentation", first, edd.image(first)).classes)
    (edd.root / "originalImages/EDD2020_AJ0020.jpg").write_text("not a picture")
    with pytest.raises(InputError, match=r"AJ0020.jpg: not a readable image"):
        edd.image(second)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace(",", ";").replace("\n", "\r\n"),
        "Exported metadata,,,\n\n" + TABLE.replace("\n8", "\n,,,\n8") + "\n\n",
        TABLE.replace(",", ", ").replace("dx", "DX").replace("mel", '"MEL"'),
        TABLE.replace(",", "\t"),
    ],
)
def test_ham10000_reads_its_table_as_spreadsheets_save_it(tmp_path, table):
    items = ham(tmp_path, table, "HAM10000_metadata.csv")
    assert [(item.id, item.group, item.classes, item.columns["dataset"]) for item in items] == [
        ("ISIC_1", "007", ("mel",), "Wien"),
        ("ISIC_2", "007", ("mel",), "Wien"),
        ("ISIC_3", "8", ("nv",), "Zürich"),
    ]


@pytest.mark.parametrize(
    ("table", "encoding", "message"),
    [
        (TABLE, "cp1252", "not UTF-8"),
        (TABLE.replace("nv", "nev"), "utf-8", "line 4: unknown dx 'nev'; did you mean 'nv'"),
        (TABLE.replace("_3", "_9"), "utf-8", "line 4: there is no image ISIC_9"),
        (TABLE.replace("_3", "_2"), "utf-8", "line 4: ISIC_2 is listed twice"),
        (TABLE.replace("\n8,", "\n,"), "utf-8", "line 4 has no lesion_id"),
        (TABLE.replace("Wien", '"Wien', 1), "utf-8", "line 2: unexpected end of data"),
        (TABLE.replace("dx", "diagnosis"), "utf-8", "found no header"),
    ],
)
def test_ham10000_names_the_file_and_the_cause(tmp_path, table, encoding, message):
    with pytest.raises(InputError, match=f"HAM10000_metadata: {message}"):
        ham(tmp_path, table, encoding=encoding)
