"""Videos that a README beside the images lists as ranges of frame numbers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedcss.data.layouts.layout import Layout
from fedcss.data.ranges import checked, number_in, range_of

FEWEST_VIDEOS = 5
"""Fewer ranges are more likely the parts of a split, or classes."""
RANGE_LINE = re.compile(r"(?m)^\W*(\d+) *(?:to|-) *(\d+)\b")


def add_ranges(layout: Layout, images: Sequence[Path], files: Sequence[Path]) -> None:
    """Set `ranges` if the data have no groups yet, and a README has a range for every image."""
    data = layout.data
    if data["format"] != "folders" or {"pattern", "metadata"} & data.keys():
        return
    if "group" in data.get("levels", ()):
        return
    top = data.get("images") or data["root"]
    stems = {image.stem for image in images if image.is_relative_to(top)}
    for readme in (file for file in files if re.match(r"read.?me", file.name, re.IGNORECASE)):
        text = readme.read_text("latin-1")
        ranges = tuple(f"{first}-{last}" for first, last in RANGE_LINE.findall(text))
        if len(ranges) < FEWEST_VIDEOS or not re.search("video|sequence", text, re.IGNORECASE):
            continue
        with suppress(ValueError):
            distinct = len(set(map(number_in, stems))) == len(stems)
            if checked(ranges) and distinct and all(range_of(stem, ranges) for stem in stems):
                data["ranges"] = ranges
                layout.comments["ranges"] = f"the frames of each video, from {readme.name}"
