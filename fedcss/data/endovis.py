"""The robotic instruments of EndoVis 2017 and 2018, by type, in one label space."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.data.cells import PART_NAMES
from fedcss.data.images import images_below
from fedcss.data.masks import Mask, coded_masks
from fedcss.data.source import Item, Part, Source
from fedcss.scenario.options import LocalPath

_SHARED = ("bipolar forceps", "prograsp forceps", "large needle driver")
SCISSORS, PROBE = "monopolar curved scissors", "ultrasound probe"
TYPES = {
    "2017": (*_SHARED, "vessel sealer", "grasping retractor", SCISSORS, PROBE),
    "2018": (*_SHARED, SCISSORS, PROBE, "suction instrument", "clip applier"),
}
"""In the order of their ids, from 1. Ids 4 to 7 differ between the years."""
PARTS_2017 = {"shaft": 10, "wrist": 20, "claspers": 30, "probe": 40}
FULL_FRAME, PICTURE = (1920, 1080), (320, 28, 1600, 1052)


class EndoVis(Source):
    """EndoVis 2017 as released and EndoVis 2018 as ISINet labels it, in folders 2017 and 2018."""

    tasks = ("segmentation",)
    root: LocalPath
    """The folder that holds the folders `2017` and `2018`."""
    duplicates: Literal["error", "drop", "keep"] = "keep"
    """Whether copies of one picture that disagree stop the run, are dropped or are kept.

    By default the official split is followed, though 2017's test set continues the training videos.
    """

    def class_names(self, task: Task) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for names in TYPES.values() for name in names))

    def catalogue(self, task: Task) -> list[Item]:
        years = {"2017": _frames_2017, "2018": _frames_2018}
        present = [year for year in years if (self.root / year).is_dir()]
        if not (items := [item for year in present for item in years[year](self.root / year)]):
            raise InputError(f"{self.root} holds no EndoVis frames in a folder 2017 or 2018")
        return items

    def field_of_view(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        return PICTURE if size == FULL_FRAME else super().field_of_view(size)

    def read_masks(self, item: Item) -> dict[str, Mask]:
        """In 2017's training set the folder gives the type, and the pixel value only the part."""
        masks: dict[str, Mask] = {}
        if not item.masked:
            types = TYPES[item.columns["year"]]
            masks = coded_masks(item.files[1], {name: at for at, name in enumerate(types, 1)})
        for name, path in zip(item.masked, item.files[1:], strict=False):
            for part in coded_masks(path, PARTS_2017).values():
                masks[name] = masks.get(name, part) | part
        left, top, right, bottom = PICTURE
        return {
            name: mask[top:bottom, left:right] if mask.shape[::-1] == FULL_FRAME else mask
            for name, mask in masks.items()
        }


def _frames_2017(root: Path) -> Iterator[Item]:
    files = images_below(root)
    typed = {(p.parents[1].name, p.stem): p for p in files if p.parent.name == "TypeSegmentation"}
    for frame in (path for path in files if path.parent.name == "left_frames"):
        video = frame.parents[1]
        sequence = video.name.removeprefix("instrument_dataset_")
        if labels := typed.get((video.name, frame.stem)):
            yield _item("2017", sequence, "test", [frame, labels])
            continue
        masks = sorted(video.glob(f"ground_truth/*/{frame.stem}.png"))
        if not masks:
            raise InputError(f"{frame}: has no mask in ground_truth, nor in a TypeSegmentation")
        yield _item("2017", sequence, "train", [frame, *masks], tuple(map(_type_of, masks)))


def _type_of(mask: Path) -> str:
    """Folder names are irregular, such as Left_Prograsp_Forceps_labels. `Other` is the probe."""
    folder = mask.parent.name.lower().replace("_", " ").replace("other", PROBE)
    if name := next((name for name in TYPES["2017"] if name in folder), None):
        return name
    raise InputError(f"{mask.parent}: names no instrument of EndoVis 2017")


def _frames_2018(root: Path) -> Iterator[Item]:
    """The 596 frames that ISINet calls validation are the test set."""
    for frame in (path for path in images_below(root) if path.parent.name == "images"):
        part, named = frame.parents[1], re.match(r"seq_?(\d+)_", frame.stem)
        if not named or part.name not in PART_NAMES:
            raise InputError(f"{frame}: expected train or val/images/seq_<N>_frame<NNN>.png")
        files = [frame, part / "annotations" / f"{frame.stem}.png"]
        yield _item("2018", named[1], "train" if part.name == "train" else "test", files)


def _item(
    year: str, sequence: str, part: Part, files: list[Path], masked: tuple[str, ...] = ()
) -> Item:
    """2017's test set continues eight of the training videos, so a group is one part of a video."""
    group = f"{year}-{part}-{sequence}"
    columns = {"id": f"{group}-{files[0].stem}", "year": year, "sequence": sequence}
    return Item(columns["id"], group, (), tuple(map(str, files)), columns, masked, part)
