"""A data set, looked through once: every file is opened before anything trains."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import TypeAdapter

from fedcss.core.errors import InputError, RunError
from fedcss.core.labels import Task
from fedcss.core.machine import cpu_count
from fedcss.core.seeds import digest
from fedcss.core.version import code_digest
from fedcss.data import copies
from fedcss.data.inspection import Inspection, implausible, inspect
from fedcss.data.source import Item, Source
from fedcss.store.files import cache_folder, write_text

CHUNK = 256

T = TypeVar("T")

_INSPECTIONS = TypeAdapter(list[Inspection])


@dataclass(frozen=True)
class Survey:
    items: list[Item]
    remarks: list[str]
    """What a user should know about how the data were read."""
    grouped: bool
    """Whether the data say which images are of one patient, lesion or video."""


def survey(source: Source, task: Task, origin: str = "") -> Survey:
    """`origin` names the site whose own data these are. Its ids and groups are kept apart."""
    if task not in source.tasks:
        raise InputError(f"the format {source.format} is not for {task}")
    items, remarks = source.catalogue(task), []
    grouped = any("group" in item.columns or item.group != item.id for item in items)
    if items and items[0].files and not source.embedded:
        shown = _shown(source, task, items)
        if problems := list(implausible(source, items, shown)):
            raise InputError(*problems)
        items = [replace(i, classes=c.classes) for i, c in zip(items, shown, strict=True)]
        same = copies.copies(items)
        if apart := [m for m in same if len({(item.group, item.classes) for item in m}) > 1]:
            first = " and ".join(item.files[0] for item in apart[0][:2])
            remarks.append(
                f"sets of identical images, each kept in one group: {len(apart)}, such as {first}"
            )
        items = copies.with_copies_together(items, same)
    if problems := list(copies.straddling_given_parts(items)):
        raise InputError(*problems)
    if strays := source.passed_over(items):
        remarks.append(
            f"files that are not images, and are not used: {len(strays)}, such as {strays[0]}"
        )
    if origin:
        items = [
            replace(item, id=f"{origin}/{item.id}", group=f"{origin}/{item.group}", origin=origin)
            for item in items
        ]
    return Survey(items, remarks, grouped)


def _shown(source: Source, task: Task, items: Sequence[Item]) -> list[Inspection]:
    """Remembered under the files' content, so that an unchanged data set is decoded only once."""
    contents = _each(items, lambda item: [source.content_digest(item), item.classes, item.masked])
    path = cache_folder("surveys") / f"{digest(source.format, task, contents, code_digest())}.json"
    with suppress(OSError, ValueError):
        return _INSPECTIONS.validate_json(path.read_bytes())
    shown = _each(items, lambda item: inspect(source, task, item, source.image(item)), cpu_count())
    with suppress(RunError):
        write_text(path, _INSPECTIONS.dump_json(shown).decode())
    return shown


def _each(items: Sequence[Item], read: Callable[[Item], T], threads: int = 1) -> list[T]:
    """Raises one InputError for all the files that fail."""
    problems: list[str] = []

    def read_chunk(start: int) -> list[T]:
        results = []
        for item in items[start : start + CHUNK]:
            try:
                results.append(read(item))
            except InputError as error:
                problems.extend(error.problems)
        return results

    with ThreadPoolExecutor(threads) as pool:
        chunks = list(pool.map(read_chunk, range(0, len(items), CHUNK)))
    if problems:
        raise InputError(*sorted(problems))
    return [result for chunk in chunks for result in chunk]
