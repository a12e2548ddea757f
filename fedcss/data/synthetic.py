"""Procedural pictures that resemble endoscopy frames and dermoscopy images.

A class has a colour and a texture. A source tints all its pictures, as a hospital's camera would.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, NonNegativeInt

from fedcss.core.labels import Task
from fedcss.core.seeds import derive_seed, digest
from fedcss.core.sizes import sides
from fedcss.data.masks import Mask
from fedcss.data.source import Item, Source

Field2D = NDArray[np.float64]


@dataclass(frozen=True)
class Look:
    """How a tissue is painted."""

    colour: tuple[float, float, float]
    grain: int
    """Cells of texture across the picture."""
    contrast: float


MUCOSA = Look((0.80, 0.47, 0.42), 6, 0.07)
SKIN = Look((0.88, 0.70, 0.62), 20, 0.03)
LESIONS: dict[Task, dict[str, Look]] = {
    "segmentation": {
        "polyp": Look((0.93, 0.64, 0.36), 5, 0.06),
        "ulcer": Look((0.90, 0.84, 0.72), 22, 0.09),
        "bleeding": Look((0.52, 0.10, 0.13), 8, 0.10),
        "tumour": Look((0.56, 0.34, 0.52), 16, 0.16),
    },
    "classification": {
        "nevus": Look((0.50, 0.32, 0.20), 6, 0.05),
        "melanoma": Look((0.26, 0.20, 0.24), 9, 0.30),
        "keratosis": Look((0.66, 0.52, 0.30), 28, 0.16),
        "carcinoma": Look((0.82, 0.48, 0.52), 14, 0.12),
        "angioma": Look((0.60, 0.12, 0.26), 5, 0.08),
    },
}


class Synthetic(Source):
    """Generated images for either task, with the column `source` (A, B, ...). Needs no files."""

    tasks = ("segmentation", "classification")
    images: Annotated[int, Field(ge=1, le=1_000_000)] = 360
    """How many images are generated in all."""
    sources: Annotated[int, Field(ge=1, le=26)] = 3
    """How many hospitals the images seem to come from. The column `source` names them A, B, ..."""
    seed: NonNegativeInt = 0
    """The seed that the images are generated from."""

    def class_names(self, task: Task) -> tuple[str, ...]:
        return tuple(LESIONS[task])

    def catalogue(self, task: Task) -> list[Item]:
        """Groups of two images; every third frame of endoscopy shows a second class."""
        names = self.class_names(task)
        items = []
        for number in range(self.images):
            group = number // 2
            turn, source = divmod(group, self.sources)
            classes = [names[turn % len(names)]]
            if task == "segmentation" and number % 3 == 0:
                shift = 1 + derive_seed(self.seed, number) % (len(names) - 1)
                classes.append(names[(turn + shift) % len(names)])
            columns = {"id": f"{task}-{number:06}", "source": chr(ord("A") + source)}
            items.append(Item(columns["id"], f"case-{group:06}", tuple(classes), columns=columns))
        return items

    def image(self, item: Item) -> Image.Image:
        endoscopy = item.classes[0] in LESIONS["segmentation"]
        looks = LESIONS["segmentation" if endoscopy else "classification"]
        random = self._random(item.id, "texture")
        pixels = self._paint(MUCOSA if endoscopy else SKIN, random)
        for name, outline in zip(item.classes, self._outlines(item), strict=True):
            opacity = np.clip(0.5 + 8 * outline, 0, 1)[..., None]
            pixels += opacity * (self._paint(looks[name], random) - pixels)
        if endoscopy:
            pixels *= 1 - 0.22 * np.abs(self._plane())[..., None] ** 2
        pixels *= self._random(item.columns["source"], "tint").uniform(0.92, 1.08, 3)
        pixels += random.normal(0, 0.01, pixels.shape)
        return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8))

    def read_masks(self, item: Item) -> dict[str, Mask]:
        outlines = zip(item.classes, self._outlines(item), strict=True)
        return {name: outline > 0 for name, outline in outlines}

    def content_digest(self, item: Item) -> str:
        drawn_from = ("id", "group", "classes", "files", "columns")
        return digest(self.seed, self.image_size, {key: getattr(item, key) for key in drawn_from})

    def _outlines(self, item: Item) -> list[Field2D]:
        """For each lesion a field that is positive inside it. Two lesions lie on opposite sides."""
        random = self._random(item.id, "outline")
        reach = 0.4 if item.classes[0] in LESIONS["segmentation"] else 0.1
        centre = reach * np.exp(2j * np.pi * random.random())
        outlines = []
        for side in (1, -1)[: len(item.classes)]:
            offset = self._plane() - side * centre
            lobes = np.cos(random.integers(2, 5) * np.angle(offset) + random.uniform(0, 2 * np.pi))
            radius = (0.9 - reach) * random.uniform(0.7, 1) * (1 + 0.13 * lobes)
            outlines.append(1 - np.abs(offset) / radius)
        return outlines

    def _paint(self, look: Look, random: np.random.Generator) -> Field2D:
        cells = Image.fromarray(random.standard_normal((look.grain, look.grain), dtype=np.float32))
        texture = np.asarray(cells.resize(sides(self.image_size)[::-1], Image.Resampling.BICUBIC))
        colour = np.array(look.colour) + random.normal(0, 0.03, 3)
        return np.asarray(colour * (1 + look.contrast * texture[..., None]), dtype=np.float64)

    def _plane(self) -> NDArray[np.complex128]:
        """Each pixel's position as a complex number, from -1-1j to 1+1j."""
        down, across = (np.linspace(-1, 1, side) for side in sides(self.image_size))
        return np.asarray(across[None] + 1j * down[:, None], dtype=np.complex128)

    def _random(self, *purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, *purpose))
