"""The catalogue of a user's own reader, checked before anything relies on it."""

from collections import Counter
from dataclasses import replace
from os import fspath

from pydantic import TypeAdapter, ValidationError

from fedcss.core.errors import InputError, blamed_on
from fedcss.core.labels import Task, fold
from fedcss.core.version import is_plug_in, own_hooks
from fedcss.data.source import Item, Source
from fedcss.scenario.options import problems_of

_ITEM = TypeAdapter(Item)


def listed_items(source: Source, task: Task) -> list[Item]:
    """Return a reader's catalogue. What is wrong with a user's is raised as an InputError."""
    if not is_plug_in(type(source)):
        return source.catalogue(task)
    reader = f"{type(source).__name__}.catalogue"
    with blamed_on(reader):
        try:
            items = [_tidied(item, source) for item in source.catalogue(task)]
        except ValidationError as error:
            where, cause = problems_of(error)[0]
            raise InputError(f"{reader}: an item's {where[0]}: {cause}") from None
    if not items:
        raise InputError(f"{reader} lists no image")
    if repeated := [name for name, count in Counter(i.id for i in items).items() if count > 1]:
        raise InputError(f"{reader} gives several images the id {repeated[0]}")
    if task == "classification" and (odd := [i for i in items if len(i.classes) != 1]):
        raise InputError(f"{reader}: {odd[0].id} needs one class, and has {len(odd[0].classes)}")
    return items


def _tidied(item: Item, source: Source) -> Item:
    """Accept paths and lists. An image without a file is looked through under its id."""
    files = tuple(map(fspath, item.files)) if isinstance(item.files, list | tuple) else item.files
    if not files and "image" in own_hooks(type(source)):
        files = (item.id,)
    columns = {key: str(cell) for name, cell in item.columns.items() for key in (name, fold(name))}
    return _ITEM.validate_python(vars(replace(item, files=files, columns=columns)))
