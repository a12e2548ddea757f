"""Folders of images without masks: one for each class, at some level."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import fold
from fedcss.data.cells import names_nobody
from fedcss.data.layouts.layout import Layout, by_subfolder, some
from fedcss.data.layouts.levels import add_levels, add_pattern
from fedcss.data.mask_codes import look_like_masks
from fedcss.data.paths import IMAGE_FOLDER
from fedcss.data.records import UNLABELLED


def class_folders(folder: Path, images: Sequence[Path]) -> Layout:
    layout = Layout("classification", {"format": "folders", "root": folder})
    if unlabelled := _unlabelled(folder, images):
        layout.data["exclude"] = unlabelled
        layout.comments["exclude"] = "these images have no labels"
        images = [path for path in images if path.relative_to(folder).parts[0] not in unlabelled]
    add_levels(layout, [path.relative_to(folder).parts[:-1] for path in images])
    if "label" not in layout.data.get("levels", ()):
        names = some({str(path.parent.relative_to(folder)) for path in images} - {"."})
        raise InputError(
            f"{folder}: found images{f' in {names}' if names else ''}, but no labels: no masks, "
            "no table that lists them, and no folders that look like classes. Add a table with "
            "the columns image and label; or, if the folders or file names do hold the classes, "
            "write `format: folders` with data.levels or data.pattern"
        )
    _refuse_masks_as_a_class(folder, images, layout.data["levels"].index("label"))
    add_pattern(layout, images)
    return layout


def _unlabelled(folder: Path, images: Sequence[Path]) -> list[str]:
    """Subfolders such as `test`, when they hold no classes although others do."""
    found = []
    subfolders = by_subfolder(folder, images)
    for name, paths in subfolders.items():
        below = {part for path in paths for part in path.relative_to(folder).parts[1:-1]}
        nameless = all(_names_no_class(part) for part in below)
        if UNLABELLED.fullmatch(fold(name)) or (_is_test(name) and nameless):
            found.append(name)
    return found if len(found) < len(subfolders) else []


def _is_test(name: str) -> bool:
    return bool(
        re.fullmatch(r"(seg_)?(test(ing)?|pred(ict)?)([ _-]?(set|data|images|\d))?", fold(name))
    )


def _names_no_class(name: str) -> bool:
    plain = IMAGE_FOLDER.fullmatch(name) or UNLABELLED.fullmatch(fold(name))
    return bool(plain or names_nobody(name) or _is_test(name))


def _refuse_masks_as_a_class(folder: Path, images: Sequence[Path], level: int) -> None:
    """Masks under a name that nothing here knows still look unlike photographs."""
    classes: dict[str, list[Path]] = {}
    for path in images:
        if len(parts := path.relative_to(folder).parts) > level + 1:
            classes.setdefault(parts[level], []).append(path)
    masks = [name for name, paths in classes.items() if look_like_masks(paths[:3])]
    if 0 < len(masks) < len(classes) <= 2 * len(masks) + 2:
        raise InputError(
            f"{folder}: {some(masks)} look like masks, but their names match no images. Write a "
            "manifest with the columns image and mask; or, if they are classes, write "
            "`format: folders` with data.root"
        )
