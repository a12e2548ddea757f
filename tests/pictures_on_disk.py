"""Small data sets on disk with copies and near-duplicates, and where a scenario puts them."""

import csv
from pathlib import Path

import numpy as np
import tiny
from PIL import Image

import fedcss


def scene(seed, size=64):
    """A textured picture that no other seed gives."""
    random = np.random.default_rng(seed)
    cells = Image.fromarray(random.integers(50, 200, (size // 6, size // 6, 3), dtype=np.uint8))
    return with_noise(cells.resize((size, size), Image.Resampling.BICUBIC), seed, 6)


def with_noise(image, seed, strength=4):
    noise = np.random.default_rng([seed, 1]).normal(0, strength, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def shot(seed, number):
    """Another shot of a scene, from a pixel further on."""
    return with_noise(scene(seed, 72).crop((number, 0, number + 64, 64)), 1000 * seed + number)


class Study:
    """A manifest that grows by rows."""

    def __init__(self, folder, count=0, first=0, **columns):
        self.folder, self.rows = folder, []
        for number in range(first, first + count):
            self.add(f"{number}.png", scene(number), "ab"[number % 2], **columns)

    def add(self, name, image, label="a", **columns):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(self.folder / name, quality=90)
        self.rows.append({"image": name, "label": label, **columns})

    def data(self):
        with (self.folder / "table.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(self.rows[0]))
            writer.writeheader()
            writer.writerows(self.rows)
        return {"format": "manifest", "manifest": str(self.folder / "table.csv"), "image_size": 32}

    def check(self, overrides=None, **keys):
        keys = {"data": self.data(), "sites": {"count": 1}, "strategy": {"name": "ncm"}} | keys
        (plan,) = fedcss.check(tiny.write(self.folder, tiny.CLASSIFICATION, **keys), overrides)
        return plan


def placed(plan):
    """By file name: the site, the part and the group."""
    return {
        Path(item.files[0]).name: (site, part, item.group)
        for site, held in plan.client_data.items()
        for part, items in held.items.items()
        for item in items
    }


def told(plan, words):
    return any(words in remark for remark in plan.remarks)
