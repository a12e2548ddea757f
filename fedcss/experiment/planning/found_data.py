"""A folder or a manifest, read as `fedcss init` understands it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import fold, tidy
from fedcss.data.cells import commonest_spellings, names_nobody
from fedcss.data.images import suggest_range
from fedcss.data.layouts.layout import Layout
from fedcss.data.layouts.recognition import recognise
from fedcss.data.mask_codes import MADE_UP_NAME
from fedcss.data.own import OwnData
from fedcss.data.records import respelt
from fedcss.data.renaming import new_name, renamed
from fedcss.data.source import Item, Source
from fedcss.experiment.planning.lookup import DATA_FORMATS
from fedcss.experiment.planning.survey import survey

MOST_LISTED = 10


@dataclass(eq=False)
class FoundData:
    """What a folder or a manifest holds."""

    path: Path
    layout: Layout
    items: list[Item] = field(default_factory=list)
    """The images as far as they could be read, with their classes renamed."""
    problems: list[str] = field(default_factory=list)
    """What a key of `data` has to settle before the data can be used."""

    @property
    def name(self) -> str:
        """The folder's name, which for a manifest is the folder that holds it."""
        path = self.path.resolve()
        return (path if path.is_dir() else path.parent).name

    @property
    def source(self) -> Source:
        """The format with the keys that were found."""
        return DATA_FORMATS[self.layout.data["format"]].model_validate(self.layout.data)

    @property
    def classes(self) -> list[str]:
        """The classes that the images show or, if they could not be read, those declared."""
        source, shown = self.source, {name for item in self.items for name in item.classes}
        declared = (new_name(source.rename, name) for name in source.class_names(self.layout.task))
        return sorted(shown) or list(dict.fromkeys(declared))

    @property
    def unnamed_classes(self) -> list[str]:
        """The classes whose names `init` made up, since masks hold only numbers or colours."""
        coded = self.layout.task == "segmentation"
        return [name for name in self.classes if coded and MADE_UP_NAME.fullmatch(name)]

    @property
    def site_column(self) -> str | None:
        """The column that names a site for every image, if there is one."""

        def is_filled(column: str) -> bool:
            return not any(names_nobody(item.columns.get(column, "")) for item in self.items)

        return next(filter(is_filled, ("site", "source")), None) if self.items else None

    def by_site(self) -> dict[str, list[Item]]:
        """The images of each site that `site_column` names, in the order of the names."""
        held = defaultdict(list)
        if column := self.site_column:
            spellings = commonest_spellings(tidy(item.columns[column]) for item in self.items)
            for item in self.items:
                held[spellings[fold(item.columns[column])]].append(item)
        return dict(sorted(held.items()))


def find_data(path: Path, rename: Mapping[str, str]) -> FoundData:
    """Recognise and read data. Of `rename`, they take what fits their classes.

    Raises an InputError for what no key can settle.
    """
    layout = recognise(path.absolute())
    found = FoundData(path, layout, problems=[f"{path}: {doubt}" for doubt in layout.doubts])
    try:
        found.items = found.source.catalogue(layout.task)
        if isinstance(found.source, OwnData):
            layout.data |= suggest_range([Path(item.files[0]) for item in found.items])
        found.items = survey(found.source, layout.task).items
        if not any(item.classes for item in found.items):
            raise InputError(f"{path}: no image shows a class")
    except InputError as error:
        if not any(f"data.{key}" in str(error) for key in type(found.source).model_fields):
            raise InputError(*_first(error.problems)) from None
        found.problems += _first(error.problems)
    found.items, _ = respelt(found.items, found.source.class_names(layout.task))
    names = {name: new_name(rename, name) for name in found.classes}
    if changed := {old: new for old, new in names.items() if old != new}:
        layout.data["rename"] = changed
        found.items = [renamed(changed, item) for item in found.items]
    return found


def _first(problems: Sequence[str]) -> list[str]:
    if len(problems) <= MOST_LISTED:
        return list(problems)
    return [*problems[:MOST_LISTED], f"... and {len(problems) - MOST_LISTED} more"]
