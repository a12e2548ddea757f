"""The one rule for cells, `data.columns`, and the ways in which folders bring groups."""

import datetime
import re
import shutil
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import tiny
from PIL import Image

import fedcss
from fedcss import InputError
from fedcss.data.folders import Folders
from fedcss.data.ham10000 import HAM10000
from fedcss.data.manifest import Manifest

STEMS = "abcdef"


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def read(folder, text=None, task="classification", name="list.csv", **keys):
    touch(folder, *(f"{below}/{stem}.png" for stem in STEMS for below in ("images", "masks")))
    if text is not None:
        (folder / name).write_text(text, encoding="utf-8")
    return Manifest(format="manifest", manifest=folder / name, **keys).catalogue(task)


def with_column(folder, column, values, **keys):
    """A manifest with one more column, or with other labels."""
    frame = pd.DataFrame({"image": list(STEMS[: len(values)]), "label": "mel", column: values})
    return read(folder, frame.to_csv(index=False), **keys)


def in_folders(folder, task="classification", **keys):
    places = {"root": folder} if task == "classification" else {}
    return Folders(format="folders", **places | keys).catalogue(task)


@pytest.mark.parametrize("column", ["group", "site"])
@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("7", "7.0"),
        ("7", "7,00"),
        ("101", "1.01E+02"),
        ("100000", "1e+05"),
        ("101", "\uff11\uff10\uff11"),
        ("1", "TRUE"),
        ("P1", "p1"),
        ("P 1", "P\u00a0 1\u200b"),
        ("Zo\u00eb", "Zoe\u0308"),
    ],
)
def test_two_spellings_of_one_name_are_one(tmp_path, column, usual, other):
    items = with_column(tmp_path, column, [other, usual, "Q", usual])
    assert [item.columns[column] for item in items] == [usual, usual, "Q", usual]


@pytest.mark.parametrize(
    "values",
    [("1-11", "11-1"), ("1.1", "1.10"), ("HER2+", "HER2-"), ("007", "008"), ("12E3", "12000")],
)
def test_names_that_differ_stay_apart_and_as_written(tmp_path, values):
    assert tuple(item.group for item in with_column(tmp_path, "group", values)) == values


@pytest.mark.parametrize("column", ["group", "site", "label"])
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (("007", "7"), "may or may not be '007'"),
        (("P-07", "p7"), "may or may not be 'P-07'"),
        (("basal cell", "basal_cell."), "may or may not be"),
        (("m\u00e9lanome", "melanome"), "may or may not be"),
        (("1234", "1,234"), "may or may not be"),
        (("nevus", "<b>nevus</b>"), "may or may not be"),
        (("1", "1.23E+11"), "has lost digits"),
        (("13-40", "02-Jan"), "became a date"),
        (("13-40", "01/02/2003"), "became a date"),
    ],
)
def test_an_ambiguous_or_damaged_name_stops_with_its_line(tmp_path, column, values, cause):
    with pytest.raises(InputError, match=f"list.csv: line 3: .*{cause}"):
        with_column(tmp_path, column, values)


@pytest.mark.parametrize("column", ["group", "site", "label", "split"])
def test_a_mark_for_a_missing_value_is_never_a_name(tmp_path, column):
    marks = ["", "NA", "n/a", "nan", "NULL", "None", "#N/A", "#REF!", "-", "?", ".", "<NA>"]
    for mark in marks + (["unknown", "-1"] if column in ("group", "site") else []):
        with pytest.raises(InputError, match=f"line 3: has no {column}"):
            with_column(tmp_path, column, ["train", mark])


def test_a_word_before_one_of_many_numbers_is_ambiguous(tmp_path):
    with pytest.raises(InputError, match="line 6: the group 'no 2' may or may not be '2'"):
        with_column(tmp_path, "group", ["1", "2", "3", "4", "no 2"])


def test_the_scenario_can_say_what_a_mark_means(tmp_path):
    items = with_column(tmp_path, "label", ["None", "mild"], classes=["none", "mild"])
    assert [item.classes for item in items] == [("None",), ("mild",)]
    items = with_column(tmp_path, "group", ["NA", "P", "NA", "P"], missing_groups="separate")
    assert [item.group for item in items] == ["a", "P", "c", "P"]


def test_a_label_that_lists_several_classes_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 4: the label 'x\|y' lists several"):
        with_column(tmp_path, "label", ["x", "y", "x|y"])


@pytest.mark.parametrize(
    "text",
    [
        '"","image","label","group"\n"1","a","mel",7\n"2","b","nv",8\n',
        '"image" "label" "group"\n"1" "a" "mel" 7\n"2" "b" "nv" 8\n',
        "image\tlabel\tgroup\n1\ta\tmel\t7\n2\tb\tnv\t8\n",
        ",image,label,group\n0,a,mel,7.0\n1,b,nv,8.0\n",
        "image,mel,nv,group\na,TRUE,NA,7\nb,FALSE,TRUE,8\n",
    ],
)
def test_tables_from_r_and_pandas(tmp_path, text):
    found = [(item.id, *item.classes, item.group) for item in read(tmp_path, text)]
    assert found == [("a", "mel", "7"), ("b", "nv", "8")]


def test_excel_s_unicode_text_is_read_and_a_code_page_refused(tmp_path):
    text = "image\tlabel\r\na\tn\u00e6vus\r\n"
    (tmp_path / "list.csv").write_bytes(text.encode("utf-16"))
    assert read(tmp_path)[0].classes == ("n\u00e6vus",)
    (tmp_path / "list.csv").write_bytes(text.encode("cp1252"))
    with pytest.raises(InputError, match="save it as 'CSV UTF-8'"):
        read(tmp_path)


def workbook(path, groups):
    book = openpyxl.Workbook()
    book.active.append(["image", "label", "group"])
    for stem, group in zip(STEMS, groups, strict=False):
        book.active.append([stem, "mel", group])
    book.save(path)


def test_a_workbook_that_understates_its_size_keeps_every_row(tmp_path):
    workbook(tmp_path / "true.xlsx", range(6))
    with (
        zipfile.ZipFile(tmp_path / "true.xlsx") as true,
        zipfile.ZipFile(tmp_path / "stale.xlsx", "w") as stale,
    ):
        assert b"A1:C7" in true.read("xl/worksheets/sheet1.xml")
        for name in true.namelist():
            stale.writestr(name, true.read(name).replace(b"A1:C7", b"A1:B3"))
    assert [item.group for item in read(tmp_path, name="stale.xlsx")] == list("012345")


def test_an_id_that_a_workbook_holds_as_a_date_is_refused(tmp_path):
    workbook(tmp_path / "list.xlsx", ["13-40", datetime.datetime(2024, 1, 2)])
    with pytest.raises(InputError, match=r"line 3: .*became a date"):
        read(tmp_path, name="list.xlsx")


@pytest.mark.parametrize(
    "column",
    ["patient_id", "Patient", "PatientID", "lesion_id", "Case No.", "video", "anon_subject_code"],
)
def test_a_column_that_looks_like_a_patient_must_be_settled(tmp_path, column):
    values = ["P1", "P1", "P2"]
    with pytest.raises(InputError, match=f"has no groups.*'{column}'.*data.columns.group"):
        with_column(tmp_path, column, values)
    named = with_column(tmp_path, column, values, columns={"group": column})
    assert [item.group for item in named] == values
    without = with_column(tmp_path, column, values, columns={"group": None})
    assert [item.group for item in without] == ["a", "b", "c"]


@pytest.mark.parametrize("column", ["patient_age", "lesion_size", "class_id", "note", "id"])
def test_other_columns_need_no_word(tmp_path, column):
    assert len(with_column(tmp_path, column, ["10", "20", "30"])) == 3


def test_a_column_group_that_parts_a_patient_is_not_enough(tmp_path):
    text = "image,label,group,lesion_id\na,x,P1,L1\nb,x,P2,{}\n"
    assert len(read(tmp_path, text.format("L2"))) == 2
    with pytest.raises(InputError, match=r"data\.columns\.group"):
        read(tmp_path, text.format("L1"))
    assert "group" not in read(tmp_path, columns={"group": None})[0].columns


@pytest.mark.parametrize(
    ("column", "values"), [("set", ["Train", "test"]), ("fold", "01"), ("is_valid", "01")]
)
def test_a_split_under_another_name_must_be_settled(tmp_path, column, values):
    with pytest.raises(InputError, match=f"'{column}' looks like a split.*data.columns.split"):
        with_column(tmp_path, column, list(values))
    assert not with_column(tmp_path, column, list(values), columns={"split": None})[0].part


def test_every_role_can_have_another_column(tmp_path):
    columns = {"image": "File", "label": "dx", "site": "clinic", "split": "set", "group": "who"}
    (item,) = read(tmp_path, "file,dx,clinic,set,who,site\na,mel,N,val,P,arm\n", columns=columns)
    assert (item.classes, item.columns["site"], item.part) == (("mel",), "N", "validation")
    with pytest.raises(InputError, match=r"data\.columns\.group: unknown column 'whom'"):
        read(tmp_path, columns=columns | {"group": "whom"})


def test_flags_are_not_taken_for_classes_beside_a_diagnosis(tmp_path):
    with pytest.raises(InputError, match=r"'diagnosis' may hold the classes"):
        read(tmp_path, "image,diagnosis,male,female\na,mel,1,0\nb,nv,0,1\n")


@pytest.mark.parametrize("column", ["mask_path", "mask_v2"])
def test_a_column_of_masks_does_not_name_a_class_in_place_of_the_label(tmp_path, column):
    text = f"image,{column},label\na,a,polyp\nb,b,ulcer\nc,NA,healthy\n"
    with pytest.raises(InputError, match=r"data\.columns\.mask"):
        read(tmp_path, text, "segmentation")
    items = read(tmp_path, text, "segmentation", columns={"mask": column})
    assert [item.classes for item in items] == [("polyp",), ("ulcer",), ()]
    assert items[0].files == (str(tmp_path / "images/a.png"), str(tmp_path / "masks/a.png"))


def test_a_lesion_without_its_mask_is_not_a_healthy_frame(tmp_path):
    with pytest.raises(InputError, match="line 3: has the label 'polyp' but no mask"):
        read(tmp_path, "image,mask,label\na,a,polyp\nb,,polyp\n", "segmentation")


def test_no_groups_survives_a_run_and_select_follows_the_rule(tmp_path):
    rows = ["image,label,patient,centre"]
    for number in range(20):
        pixels = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{number:03}.png")
        rows.append(f"{number}.0,{['TRUE', '1', 'FALSE', '0.0'][number % 4]},P{number},7.0")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    data = {"format": "manifest", "manifest": "list.csv", "columns": {"group": None}}
    site = {"select": {"Centre": "7"}, "arrivals": [{"step": 0, "classes": ["0", "1"]}]}
    result = tiny.run(
        tmp_path,
        tiny.CLASSIFICATION,
        data=data | {"image_size": 32},
        sites={"north": site},
        privacy={"min_count": 3},
    )
    (plan,) = fedcss.check(result.path / "scenario.yaml")
    assert (plan.scenario.data.columns, plan.grouped, plan.unheld) == ({"group": None}, False, 0)


def test_folders_bring_groups_by_a_pattern_or_a_table(tmp_path):
    touch(data := tmp_path / "data", "mel/P1_a.png", "mel/p1_b.png", "nv/P1_c.png", "nv/P2_a.png")
    groups = ["P1", "P1", "P1", "P2"]
    assert [item.group for item in in_folders(data, pattern=r"P\d+")] == groups
    with pytest.raises(InputError, match=r"P2_a.png: data.pattern finds nothing"):
        in_folders(data, pattern="(P1)_")
    table = tmp_path / "videos.csv"
    table.write_text("frame,video\nP1_a,P1\nmel/p1_b.png,P1\nP1_c,P1\nother,P9\n")
    keys = {"metadata": table, "columns": {"image": "frame", "group": "video"}}
    with pytest.raises(InputError, match=r"has no row for .*P2_a.png"):
        in_folders(data, **keys)
    table.write_text(table.read_text() + "P2_a,P2\n")
    assert [item.group for item in in_folders(data, **keys)] == groups


@pytest.mark.parametrize(
    ("names", "keys", "cause"),
    [
        (["mel/unknown/a.png"], {"levels": ["label", "group"]}, "has no group"),
        (["mel/07/a.png", "nv/7/b.png"], {"levels": ["label", "group"]}, "may or may not be"),
        (["mel/P1/a.png"], {"levels": ["label", "patient"]}, "data.columns.group"),
        (["mel/a.png", "nan/b.png"], {}, "has no label"),
        (["mel/a.png", "test/b.png"], {}, "looks like a part of a split"),
        (["mel/a.png", "mel/a_mask.png"], {}, "data.exclude: ['*_mask*']"),
        (["mel/a.png"], {"exclude": "*.jpg"}, "fits no image"),
    ],
)
def test_folders_that_would_be_misread_are_refused(tmp_path, names, keys, cause):
    touch(tmp_path, *names)
    with pytest.raises(InputError, match=re.escape(cause)):
        in_folders(tmp_path, **keys)


def test_subfolders_of_frames_may_be_videos(tmp_path):
    touch(tmp_path, "i/v1/a.png", "i/v2/b.png", "m/v1/a.png", "m/v2/b.png")
    keys = {"images": tmp_path / "i", "masks": tmp_path / "m", "classes": {"polyp": 255}}
    with pytest.raises(InputError, match=r"may be patients or videos.*data\.levels"):
        in_folders(tmp_path, "segmentation", **keys)
    items = in_folders(tmp_path, "segmentation", **keys, levels=["group"])
    assert [item.group for item in items] == ["v1", "v2"]


def test_files_can_be_left_out_and_superpixels_always_are(tmp_path):
    touch(tmp_path, "mel/a.jpg", "mel/a_superpixels.png", "mel/a_small.jpg", "spare/x/b.jpg")
    assert [item.id for item in in_folders(tmp_path, exclude=["*_SMALL.*", "spare/"])] == ["a"]


def test_moved_data_keep_their_ids_though_names_repeat(tmp_path):
    touch(tmp_path / "here", "mel/1.png", "nv/1.png")
    (tmp_path / "here/list.csv").write_text("image,label\nmel/1.png,mel\nnv/1.png,nv\n")
    for folder in (tmp_path / "here", shutil.copytree(tmp_path / "here", tmp_path / "far/away")):
        listed = Manifest(format="manifest", manifest=folder / "list.csv")
        for items in (in_folders(folder), listed.catalogue("classification")):
            assert [(i.id, i.group) for i in items] == [("mel/1.png",) * 2, ("nv/1.png",) * 2]


def test_a_public_set_s_table_follows_the_rule(tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg")
    source, table = HAM10000(format="ham10000", root=tmp_path), tmp_path / "HAM10000_metadata"
    table.write_text("lesion_id,image_id,dx\nHAM_1,a,MEL\nham_1\u00a0,b,mel\n", "utf-8")
    assert [item.group for item in source.catalogue("classification")] == ["HAM_1", "HAM_1"]
    table.write_text("lesion_id,image_id,dx\nHAM_1,a,mel\nNA,b,mel\n")
    with pytest.raises(InputError, match="line 3 has no lesion_id"):
        source.catalogue("classification")


@pytest.mark.parametrize(
    ("text", "hint"),
    [("name:\u00a0x\ntask: y\n", "no-break space"), ("data:\n\tformat: x\n", "not tabs")],
)
def test_a_scenario_s_hidden_characters_are_named(tmp_path, text, hint):
    (tmp_path / "s.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=f"line 2: .*{hint}"):
        fedcss.check(tmp_path / "s.yaml")
