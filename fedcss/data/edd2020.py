"""EDD2020: 386 endoscopy frames with one mask file for each disease that they show."""

import re
from collections import defaultdict
from typing import Literal

from fedcss.core.errors import InputError
from fedcss.core.labels import Task
from fedcss.data.images import images_by_stem
from fedcss.data.source import Item, Source
from fedcss.scenario.options import LocalPath

PAINTING_ORDER = ("BE", "suspicious", "polyp", "HGD", "cancer")
"""Where masks overlap the later class wins: most lesions lie inside a stretch of BE."""

NEAR_DUPLICATES = {
    "EDD2020_AJ0020": "EDD2020_AJ0019",
    "EDD2020_AJ0041": "EDD2020_AJ0040",
    "EDD2020_F0006": "EDD2020_F0002",
    "EDD2020_F0005": "EDD2020_F0004",
    "EDD2020_NAF0042": "EDD2020_NAF0040",
}
"""The release has no patient ids, but these pairs show the same scene and so form a group."""


class EDD2020(Source):
    """Endoscopy frames and masks in the layout of the EDD2020 release."""

    tasks = ("segmentation",)
    root: LocalPath
    """The folder that holds the data set, as it was downloaded and unpacked."""
    duplicates: Literal["error", "drop", "keep"] = "keep"
    """Whether copies of one picture that disagree stop the run, are dropped or are kept.

    The release has one frame twice, with slightly different masks. By default both are used.
    """
    near_duplicates: Literal["group", "keep"] = "keep"
    """Whether nearly identical images are grouped for the split, or kept where they fall.

    By default only five known pairs of frames are kept together, so that the split is fixed.
    """

    def class_names(self, task: Task) -> tuple[str, ...]:
        return tuple(sorted(PAINTING_ORDER, key=str.lower))

    def catalogue(self, task: Task) -> list[Item]:
        frames = images_by_stem(self.root / "originalImages", deep=False)
        by_folded = {name.lower(): name for name in PAINTING_ORDER}
        masks: dict[str, dict[str, str]] = defaultdict(dict)
        problems = []
        for stem, path in images_by_stem(self.root / "masks", deep=False).items():
            frame, _, label = stem.removesuffix("_mask").rpartition("_")
            if frame in frames and label.lower() in by_folded:
                masks[frame][by_folded[label.lower()]] = str(path)
            else:
                problems.append(f"{path}: expected <frame>_<class>, with a frame in originalImages")
        items = []
        for stem, path in frames.items():
            classes = tuple(name for name in PAINTING_ORDER if name in masks[stem])
            if not classes:
                problems.append(f"{path}: has no mask, though every EDD2020 frame has one")
            files = (str(path), *(masks[stem][name] for name in classes))
            columns = {"id": stem, "source": re.sub(r"^EDD2020_|\d+$", "", stem)}
            group = NEAR_DUPLICATES.get(stem, stem)
            items.append(Item(stem, group, classes, files, columns, masked=classes))
        if problems:
            raise InputError(*problems)
        return items
