"""The ISIC 2018 challenge (task 3), and FLamby's division of ISIC 2019 among six centres."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.data.ham10000 import DIAGNOSES
from fedcss.data.images import files_below, images_by_stem
from fedcss.data.records import PART_NAMES
from fedcss.data.source import Item, Source
from fedcss.data.tables import Table, read_table
from fedcss.scenario.options import LocalPath

DIAGNOSES_2019 = ("mel", "nv", "bcc", "ak", "bkl", "df", "vasc", "scc")
CENTRES = ("bcn", "vidir_molemax", "vidir_modern", "rosendahl", "msk", "vienna_dias")
LESION_TABLES = {
    "ISIC2018_Task3_Training_LesionGroupings": "image",
    "ISIC_2019_Training_Metadata": "image",
    "HAM10000_metadata": "image_id",
}
"""Each with the column that names the image."""


class ISIC2018(Source):
    """ISIC 2018 task 3. The official validation and test sets are used where they are present."""

    tasks = ("classification",)
    root: LocalPath

    def class_names(self, task: Task) -> tuple[str, ...]:
        return DIAGNOSES

    def catalogue(self, task: Task) -> list[Item]:
        files, images = files_below(self.root), images_by_stem(self.root)
        lesions = _lesions(self.root, files)
        items = []
        for name in ("Training", "Validation", "Test"):
            stem = f"ISIC2018_Task3_{name}_GroundTruth"
            if not (path := _find(files, stem)):
                if name == "Training":
                    raise InputError(f"{self.root} holds no {stem}.csv")
                continue
            table = read_table(path, ("image", *DIAGNOSES))
            for line, row in table.rows.items():
                image, label = row["image"], table.hot(line, DIAGNOSES)
                file, part = _image(table, line, images), PART_NAMES[name.lower()]
                group = lesions.get(image, image)
                items.append(Item(image, group, (label,), file, {"id": image}, part=part))
        return items


class FedISIC2019(Source):
    """ISIC 2019 with FLamby's train_test_split, whose column `source` names six centres."""

    tasks = ("classification",)
    root: LocalPath
    centers: tuple[Annotated[int, Field(ge=0, le=5)], ...] = (0, 1, 2, 3, 4, 5)
    official_split: bool = False
    """FLamby's own split, which puts images of one lesion in both training and test."""

    def class_names(self, task: Task) -> tuple[str, ...]:
        return DIAGNOSES_2019

    def catalogue(self, task: Task) -> list[Item]:
        files = files_below(self.root)
        preprocessed = self.root / "ISIC_2019_Training_Input_preprocessed"
        images = images_by_stem(preprocessed if preprocessed.is_dir() else self.root)
        if not (path := _find(files, "train_test_split")):
            raise InputError(f"{self.root} holds no train_test_split")
        table = read_table(path, ("image", "center", "fold", *DIAGNOSES_2019))
        lesions = {} if self.official_split else _lesions(self.root, files)
        items = []
        for line, row in table.rows.items():
            if row["center"] not in "012345" or row["fold"] not in ("train", "test"):
                raise InputError(
                    f"{path}: line {line}: expected a center 0 to 5, and train or test"
                )
            if int(row["center"]) in self.centers:
                image, label = row["image"], table.hot(line, DIAGNOSES_2019)
                columns = {
                    "id": image,
                    "center": row["center"],
                    "source": CENTRES[int(row["center"])],
                }
                part = PART_NAMES[row["fold"]] if self.official_split else None
                group, file = lesions.get(image, image), _image(table, line, images)
                items.append(Item(image, group, (label,), file, columns, part=part))
        return items


def _find(files: Sequence[Path], stem: str) -> Path | None:
    return next((p for p in files if p.stem == stem and p.suffix in ("", ".csv", ".tab")), None)


def _image(table: Table, line: int, images: dict[str, Path]) -> tuple[str]:
    if (name := table.rows[line]["image"]) not in images:
        raise InputError(f"{table.path}: line {line}: there is no image {name}")
    return (str(images[name]),)


def _lesions(root: Path, files: Sequence[Path]) -> dict[str, str]:
    for stem, column in LESION_TABLES.items():
        if path := _find(files, stem):
            rows = read_table(path, (column,)).rows.values()
            if lesions := {row[column]: row["lesion_id"] for row in rows if row.get("lesion_id")}:
                return lesions
    tables = " or ".join(LESION_TABLES)
    raise InputError(f"{root} holds no {tables} with a lesion_id, which the split needs")
