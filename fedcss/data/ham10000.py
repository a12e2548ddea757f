"""HAM10000: 10,015 dermoscopy images of seven diagnoses, from four sources."""

from typing import Literal

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold, tidy
from fedcss.data.images import images_by_stem
from fedcss.data.source import Item, Source
from fedcss.data.tables import read_table, require_values
from fedcss.scenario.options import LocalPath, unknown

DIAGNOSES = ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")
REQUIRED = ("lesion_id", "image_id", "dx")


class HAM10000(Source):
    """The HAM10000_metadata table, with its images in any folders below it."""

    tasks = ("classification",)
    root: LocalPath
    """The folder that holds the data set, as it was downloaded and unpacked."""
    near_duplicates: Literal["group", "keep"] = "keep"
    """Whether nearly identical images are grouped for the split, or kept where they fall.

    By default they are not grouped, since the table says which images show one lesion.
    """

    def class_names(self, task: Task) -> tuple[str, ...]:
        return DIAGNOSES

    def catalogue(self, task: Task) -> list[Item]:
        images = images_by_stem(self.root)
        tables = [self.root / f"HAM10000_metadata{suffix}" for suffix in (".csv", ".tab", "")]
        path = next((path for path in tables if path.is_file()), None)
        if path is None:
            raise InputError(f"{self.root} holds no HAM10000_metadata or HAM10000_metadata.csv")
        table = read_table(path, REQUIRED)
        require_values(table, [*REQUIRED, *table.columns.keys() & {"dataset"}])
        lesions = table.names("lesion_id")
        sources = table.names("dataset") if "dataset" in table.columns else {}
        items: dict[str, Item] = {}
        problems = []
        for line, row in table.rows.items():
            name, label = tidy(row["image_id"]), fold(row["dx"])
            if label not in DIAGNOSES:
                problems.append(f"{table.where(line)}: {unknown('dx', label, DIAGNOSES)}")
            elif name not in images:
                problems.append(f"{table.where(line)}: there is no image {name} in {self.root}")
            elif name in items:
                problems.append(f"{table.where(line)}: {name} is listed twice")
            else:
                columns = {**row, "source": sources[line]} if sources else row
                items[name] = Item(name, lesions[line], (label,), (str(images[name]),), columns)
        if problems:
            raise InputError(*problems)
        return [items[name] for name in sorted(items)]
