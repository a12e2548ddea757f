"""A data set, looked through once: every file is opened before anything trains."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from pydantic import TypeAdapter

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.core.machine import cpu_count
from fedcss.core.seeds import digest
from fedcss.data.fingerprints import FINGERPRINT, Fingerprints, fingerprint
from fedcss.data.inspection import Inspection, implausible, inspect
from fedcss.data.likeness import Likeness, compare, has_group
from fedcss.data.plugged import listed_items
from fedcss.data.source import Item, Source, reading_key
from fedcss.experiment.planning.survey_cache import Arrays, remembered

SPLITTING_KEYS = {"split", "image_size", "duplicates", "near_duplicates", "rename"}
"""The keys of a source that act only after its survey."""
CHUNK = 256

T = TypeVar("T")

_INSPECTIONS = TypeAdapter(list[Inspection])


@dataclass(frozen=True)
class Survey:
    """What opening every file of one data set has shown: its items, and how they were read."""

    items: list[Item]
    remarks: list[str]
    """What a user should know about how the data were read."""
    grouped: bool
    """Whether the data say of most images which patient, lesion or video they are of."""
    fingerprints: Fingerprints
    """One for each item, or none if the items have no image files."""
    key: str
    """A digest of the source's keys and of its files' content. Equal keys mean one data set."""


def survey(source: Source, task: Task, origin: str = "") -> Survey:
    """`origin` names the site whose own data these are. Its ids and groups are kept apart."""
    if task not in source.tasks:
        raise InputError(f"the format {source.format} is not for {task}")
    items, remarks = listed_items(source, task), []
    fingerprints = np.empty(0, FINGERPRINT)
    key = digest(source.model_dump(exclude=SPLITTING_KEYS), origin)
    if items and items[0].files and not source.embedded:
        contents = _each(items, lambda item: _content(source, item))
        key = digest(source.model_dump(exclude=SPLITTING_KEYS), task, contents, reading_key(source))
        stored = remembered(key, lambda: _decode(source, task, items))
        fingerprints = stored["fingerprints"].view(FINGERPRINT)
        shown = _INSPECTIONS.validate_json(stored["inspections"].tobytes())
        if problems := list(implausible(source, items, shown)):
            raise InputError(*problems)
        items = [replace(i, classes=c.classes) for i, c in zip(items, shown, strict=True)]
    if strays := source.passed_over(items):
        remarks.append(
            f"files among the data that are not used: {len(strays)}, such as {strays[0]}"
        )
    ungrouped = sum(not has_group(item) for item in items)
    grouped = 2 * ungrouped < len(items)
    if ungrouped:
        whose = f"the data of {origin}" if origin else "the data"
        some = f" for {ungrouped} of {len(items)} images" if grouped else ""
        remarks.append(
            f"{whose} have no groups (patients, lesions or videos){some}, so one patient may be "
            "in both training and test, which flatters the scores"
        )
    if origin:
        items = [
            replace(item, id=f"{origin}/{item.id}", group=f"{origin}/{item.group}", origin=origin)
            for item in items
        ]
    return Survey(items, remarks, grouped, fingerprints, key)


def likeness(surveys: Mapping[str, Survey], sources: Mapping[str, Source], task: Task) -> Likeness:
    """Compare every image of some sources with every other. Both mappings are by origin."""
    pictured = {origin: one for origin, one in surveys.items() if len(one.fingerprints)}
    if not pictured:
        return Likeness({}, (), (), ())
    items = [item for one in pictured.values() for item in one.items]
    prints = np.concatenate([one.fingerprints for one in pictured.values()])
    pairs = remembered(
        [one.key for one in pictured.values()],
        lambda: compare(items, prints, task, lambda item: sources[item.origin].image(item)),
    )
    return Likeness.of(items, prints, pairs)


def _content(source: Source, item: Item) -> tuple[object, ...]:
    """All about an item that decides its inspection, or how it is compared with others."""
    return source.content_digest(item), item.files, item.classes, item.masked, has_group(item)


def _decode(source: Source, task: Task, items: Sequence[Item]) -> Arrays:
    """Decode every image and mask, and return the inspections and the fingerprints as bytes."""

    def look_at(item: Item) -> tuple[Inspection, bytes]:
        image = source.image(item)
        return inspect(source, task, item, image), fingerprint(image)

    inspections, prints = zip(*_each(items, look_at, cpu_count()), strict=True)
    return {
        "inspections": np.frombuffer(_INSPECTIONS.dump_json(list(inspections)), np.uint8),
        "fingerprints": np.frombuffer(b"".join(prints), np.uint8),
    }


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
