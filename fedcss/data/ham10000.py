"""HAM10000: 10,015 dermoscopy images of seven diagnoses, from four sources."""

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.data.images import images_by_stem
from fedcss.data.source import Item, Source
from fedcss.data.tables import read_table
from fedcss.scenario.options import LocalPath, unknown

DIAGNOSES = ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")


class HAM10000(Source):
    """The HAM10000_metadata table, with its images in any folders below it."""

    tasks = ("classification",)
    root: LocalPath

    def class_names(self, task: Task) -> tuple[str, ...]:
        return DIAGNOSES

    def catalogue(self, task: Task) -> list[Item]:
        images = images_by_stem(self.root)
        tables = [self.root / f"HAM10000_metadata{suffix}" for suffix in (".csv", ".tab", "")]
        table = next((path for path in tables if path.is_file()), None)
        if table is None:
            raise InputError(f"{self.root} holds no HAM10000_metadata or HAM10000_metadata.csv")
        items: dict[str, Item] = {}
        problems = []
        for line, row in read_table(table, ("lesion_id", "image_id", "dx")).rows.items():
            name, label = row["image_id"], row["dx"].lower()
            if label not in DIAGNOSES:
                problems.append(f"{table}: line {line}: {unknown('dx', label, DIAGNOSES)}")
            elif name not in images:
                problems.append(f"{table}: line {line}: there is no image {name} in {self.root}")
            elif name in items:
                problems.append(f"{table}: line {line}: {name} is listed twice")
            else:
                columns = {**row, "source": row["dataset"]} if "dataset" in row else row
                items[name] = Item(name, row["lesion_id"], (label,), (str(images[name]),), columns)
        if problems:
            raise InputError(*problems)
        return [items[name] for name in sorted(items)]
