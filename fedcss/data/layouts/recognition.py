"""Which kind of data a folder holds: a public set, a table, masks or class folders."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.data.cells import part_named
from fedcss.data.columns import Role, sounds_like
from fedcss.data.folders import without_superpixels
from fedcss.data.images import SUFFIXES, files_below
from fedcss.data.layouts.classes import class_folders
from fedcss.data.layouts.layout import Layout, by_subfolder, some
from fedcss.data.layouts.listed import Listing, add_metadata, from_manifest, read_listing
from fedcss.data.layouts.masked import images_with_masks
from fedcss.data.layouts.videos import add_ranges
from fedcss.data.paths import Finder
from fedcss.data.tables import find_table

LANDMARKS: dict[str, tuple[Task, str]] = {
    "originalImages/EDD2020_*": ("segmentation", "edd2020"),
    "201[78]/**/seq*_frame*": ("segmentation", "endovis"),
    "2017/**/left_frames": ("segmentation", "endovis"),
    "train_test_split": ("classification", "fed-isic2019"),
    "ISIC2018_Task3_Training_GroundTruth*": ("classification", "isic2018"),
    "HAM10000_metadata*": ("classification", "ham10000"),
    "image_class_labels.txt": ("classification", "sd198"),
}
TABLES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".ods")
TEXTS = (".txt", ".json", ".jsonl", ".xml", "")
NOT_LABELS = re.compile(r"read.?me|licen[cs]e|attribution|citation|submission|^~\$", re.IGNORECASE)
STORES = (".parquet", ".feather", ".pkl", ".mat", ".npy", ".npz", ".h5", ".sav", ".dta", ".rds")
"""Files that may hold labels, and that cannot be looked into."""
WORD = re.compile(r"[\w-]+")
MOST_BYTES = 20_000_000
"""Of a file that is searched for the names of images."""


def recognise(path: Path) -> Layout:
    """`path` is a folder or a manifest. Raises an InputError that says what it saw."""
    if path.is_file():
        readable = path.suffix.lower() in (*TABLES, ".txt", "")
        if not (readable and (listing := read_listing(path, Finder(path.parent)))):
            raise InputError(_no_image_column(path))
        return from_manifest(listing, path.parent)
    for pattern, (task, name) in LANDMARKS.items():
        if any(path.glob(pattern)):
            return Layout(task, {"format": name, "root": path})
    files = files_below(path)
    images = without_superpixels(file for file in files if file.suffix.lower() in SUFFIXES)
    others = [file for file in files if file.suffix.lower() not in SUFFIXES]
    if not images:
        endings = Counter(file.suffix or file.name for file in others)
        saw = some([f"{count} {ending}" for ending, count in endings.most_common(4)]) or "nothing"
        raise InputError(
            f"{path}: holds no image, only {saw}. Save arrays, DICOM files and volumes as 2D "
            "images, such as PNG, and list them in a table with the columns image and label or mask"
        )
    layout = _recognise(path, images, [file for file in others if not NOT_LABELS.search(file.name)])
    add_ranges(layout, images, others)
    return layout


def _recognise(folder: Path, images: Sequence[Path], others: Sequence[Path]) -> Layout:
    stems = {image.stem for image in images}
    sidecars = [file for file in others if file.stem in stems and file.suffix.lower() in TEXTS]
    lists = [file for file in others if file.stem not in stems and _lists_images(file, stems)]
    listings = _listings(Finder(folder), others, lists)
    manifests = [listing for listing in listings if listing.labelled]
    if len(manifests) > 1:
        raise InputError(
            f"{manifests[0].table.path} and {manifests[1].table.path} could both be the manifest; "
            "give `init` one of them, or join them in one table, with a column split if they are "
            "the parts of a split"
        )
    inner = _unwrapped(folder, images)
    if manifests:
        beside = manifests[0].table.path.parent
        root = beside if any(image.is_relative_to(beside) for image in images) else folder
        layout = from_manifest(manifests[0], root)
    elif masked := images_with_masks(inner, images):
        layout = masked
    else:
        stores = [file for file in others if file.suffix.lower() in STORES]
        _refuse_unread_labels([*sidecars, *stores], lists, listings)
        layout = class_folders(inner, images)
        layout.doubts += _rival_labels(listings, others)
    _add_other_tables(layout, listings, lists)
    return layout


def _unwrapped(folder: Path, images: Sequence[Path]) -> Path:
    """An archive often unpacks into a folder of its own."""
    while len(below := by_subfolder(folder, images)) == 1:
        ((name, paths),) = below.items()
        if len(paths) < len(images) or all(path.parent == folder / name for path in paths):
            break
        folder = folder / name
    return folder


def _lists_images(file: Path, stems: set[str]) -> bool:
    """Whether a text file names images, whatever its format and encoding."""
    if file.suffix.lower() not in (*TABLES, *TEXTS) or not file.is_file():
        return False
    with file.open("rb") as stream:
        text = stream.read(MOST_BYTES).replace(b"\0", b"").decode(errors="replace")
    words = set(WORD.findall(text))
    named = {stem for stem in stems if words.issuperset(WORD.findall(stem))}
    if all(map(str.isdecimal, named)):  # Any text holds some numbers.
        named &= set(re.findall(r"(?m)^\d+\r?$|\d+(?=\.[A-Za-z])", text.replace("\r", "")))
    return len(named) > len(stems) / 20


def _listings(finder: Finder, files: Sequence[Path], lists: Sequence[Path]) -> list[Listing]:
    """A table that cannot be read may hold the labels or the patients, and is never skipped."""
    tables = [file for file in files if file.suffix.lower() in TABLES]
    texts = [file for file in lists if file.suffix.lower() in (".txt", "")]
    for paths in (tables, texts):
        read = {path: read_listing(path, finder) for path in paths}
        if found := [listing for listing in read.values() if listing]:
            return found
        if headless := [path for path in read if path in lists and path in tables]:
            raise InputError(_no_image_column(headless[0]))
    return []


def _refuse_unread_labels(
    annotations: Sequence[Path], lists: Sequence[Path], listings: Sequence[Listing]
) -> None:
    """Folders are not taken for classes while some other file seems to hold the labels."""
    if tables := [listing.table for listing in listings if not listing.describes]:
        raise InputError(
            f"{tables[0].path}: lists the images, but none of {tables[0].listing()} looks like a "
            "class; call that column label, or move the table away if the folders are the classes"
        )
    read = {listing.table.path for listing in listings}
    if unread := [*annotations, *(f for f in lists if f not in read and not part_named(f.stem))]:
        raise InputError(
            f"{unread[0]}: may hold the labels, in a form that fedcss does not read. Export "
            "boxes and outlines (COCO, YOLO, LabelMe, VOC XML) as mask images, and classes as a "
            "table with the columns image and label. If the folders are the classes, write "
            "`format: folders` with data.root"
        )


def _rival_labels(listings: Sequence[Listing], files: Sequence[Path]) -> Iterator[str]:
    """The tables that may hold the classes, where the folders were taken for them."""
    for file in files:
        if file.suffix.lower() in TABLES and find_table(file, _labels_patients):
            yield (
                f"the folders were taken for classes, but {file.name} seems to label patients; if "
                "those are the classes, give data.metadata a table with a row for each image"
            )
    for listing in listings:
        if columns := listing.unexplained:
            yield (
                f"the folders were taken for classes, but {listing.table.listing(columns)} in "
                f"{listing.table.path.name} may hold them; if so, name that column in "
                "data.columns.label, and give the folders another name in data.levels"
            )


def _labels_patients(header: set[str]) -> bool:
    roles: Sequence[Role] = ("group", "label")
    return all(any(sounds_like(role, name) for name in header) for role in roles)


def _add_other_tables(layout: Layout, listings: Sequence[Listing], lists: Sequence[Path]) -> None:
    """Tables without labels may bring groups. That of an unlabelled test part is of no use."""
    extra = [listing for listing in listings if listing.describes and not listing.labelled]
    extra = [listing for listing in extra if "test" not in listing.table.path.stem.lower()]
    if len(extra) > 1:
        raise InputError(
            f"{extra[0].table.path} and {extra[1].table.path} both say more about the images; "
            "join them in one table"
        )
    if extra:
        add_metadata(layout, extra[0])
    read = {listing.table.path for listing in listings}
    parts = [file.name for file in lists if part_named(file.stem) and file not in read]
    if len(parts) > 1:
        layout.doubts.append(
            f"{some(set(parts))} seem to list the parts of a split, but are not read, so fedcss "
            "makes its own; to keep theirs, give data.metadata a table with the columns image "
            "and split"
        )


def _no_image_column(path: Path) -> str:
    return (
        f"{path}: found no header with a column that names the image files; a table needs a first "
        "line such as image,label"
    )
