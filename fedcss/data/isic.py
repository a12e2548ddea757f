"""The ISIC 2018 challenge (task 3), and FLamby's division of ISIC 2019 among six centres."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold, tidy
from fedcss.data.cells import part_named
from fedcss.data.ham10000 import DIAGNOSES
from fedcss.data.images import files_below, images_by_stem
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
    """The folder that holds the data set, as it was downloaded and unpacked."""
    duplicates: Literal["error", "drop", "keep"] = "keep"
    """Whether copies of one picture that disagree stop the run, are dropped or are kept.

    By default the set is used as it was published.
    """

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
            for line, image in _listed(table).items():
                label, part = table.hot(line, DIAGNOSES), part_named(name)
                file = _file(table.where(line), image, images)
                if part == "train":
                    group = _lesion(table.where(line), image, lesions)
                else:
                    group = lesions.get(image, image)
                items.append(Item(image, group, (label,), file, {"id": image}, part=part))
        return items


class FedISIC2019(Source):
    """ISIC 2019 with FLamby's train_test_split, whose column `source` names six centres."""

    tasks = ("classification",)
    root: LocalPath
    """The folder that holds the data set, as it was downloaded and unpacked."""
    duplicates: Literal["error", "drop", "keep"] = "keep"
    """Whether copies of one picture that disagree stop the run, are dropped or are kept.

    By default the set is used as it was published.
    """
    centers: tuple[Annotated[int, Field(ge=0, le=5)], ...] = (0, 1, 2, 3, 4, 5)
    """The centres whose images are used, by FLamby's numbers."""
    official_split: bool = False
    """Whether to use FLamby's own split, which puts some lesions in both training and test."""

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
        for line, image in _listed(table).items():
            where, row = table.where(line), table.rows[line]
            center, part = fold(row["center"]), part_named(row["fold"])
            if center not in map(str, range(len(CENTRES))) or part not in ("train", "test"):
                raise InputError(f"{where}: expected a center 0 to 5, and train or test")
            if int(center) not in self.centers:
                continue
            label, file = table.hot(line, DIAGNOSES_2019), _file(where, image, images)
            columns = {"id": image, "center": center, "source": CENTRES[int(center)]}
            if self.official_split:
                items.append(Item(image, image, (label,), file, columns, part=part))
            else:
                items.append(Item(image, _lesion(where, image, lesions), (label,), file, columns))
        return items


def _find(files: Sequence[Path], stem: str) -> Path | None:
    return next((p for p in files if p.stem == stem and p.suffix in ("", ".csv", ".tab")), None)


def _listed(table: Table) -> dict[int, str]:
    """By line, the image that it names."""
    lines: dict[str, int] = {}
    for line, row in table.rows.items():
        if lines.setdefault(image := tidy(row["image"]), line) != line:
            raise InputError(f"{table.where(line)}: {image} is listed twice")
    return {line: image for image, line in lines.items()}


def _file(where: str, image: str, images: dict[str, Path]) -> tuple[str]:
    if image not in images:
        raise InputError(f"{where}: there is no image {image}")
    return (str(images[image]),)


def _lesion(where: str, image: str, lesions: dict[str, str]) -> str:
    if image not in lesions:
        tables = " or ".join(LESION_TABLES)
        raise InputError(f"{where}: the split needs the lesion of {image}, from {tables}")
    return lesions[image]


def _lesions(root: Path, files: Sequence[Path]) -> dict[str, str]:
    """From the fullest table. ISIC 2019 lists some images without a lesion; each is its own."""
    found = []
    for stem, column in LESION_TABLES.items():
        table = read_table(path, (column,)) if (path := _find(files, stem)) else None
        if table and "lesion_id" in table.columns and (named := table.names("lesion_id")):
            images = {line: tidy(row[column]) for line, row in table.rows.items()}
            found.append({image: named.get(line, image) for line, image in images.items()})
    if not found:
        tables = " or ".join(LESION_TABLES)
        raise InputError(f"{root} holds no {tables} with a lesion_id, which the split needs")
    return max(found, key=len)
