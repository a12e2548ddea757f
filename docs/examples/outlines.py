import json

import numpy as np
from PIL import Image, ImageDraw

from fedcss.data.source import Item, Source
from fedcss.scenario.options import LocalPath


class Outlines(Source):
    """Frames whose lesions are outlined as polygons, all listed in one JSON file."""

    tasks = ("segmentation",)

    root: LocalPath
    """The folder with `frames.json` and the images that it names."""

    def catalogue(self, task):
        frames = json.loads((self.root / "frames.json").read_text())
        return [
            Item(
                id=frame["file"],
                group=frame["patient"],
                classes=(),
                files=(self.root / frame["file"],),
                columns={"hospital": frame["hospital"], "lesions": json.dumps(frame["lesions"])},
            )
            for frame in frames
        ]

    def read_masks(self, item):
        size, masks = self.image(item).size, {}
        for lesion in json.loads(item.columns["lesions"]):
            canvas = masks.setdefault(lesion["label"], Image.new("1", size))
            ImageDraw.Draw(canvas).polygon([tuple(point) for point in lesion["points"]], fill=1)
        return {label: np.asarray(canvas) for label, canvas in masks.items()}
