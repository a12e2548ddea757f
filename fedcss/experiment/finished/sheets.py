"""Sheets of images with their labels drawn over them, under a legend."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from fedcss.core.labels import IGNORE
from fedcss.store.files import atomic

Bytes = NDArray[np.uint8]

WIDTH, LINE, GAP = 192, 20, 4
"""The width of a tile, the height of a line of text and the space between tiles, in pixels."""
HUES = ("00c8ff", "ffe100", "00e676", "ff4dd2", "2962ff", "ffffff", "7c4dff", "00897b", "ff9100")
STRIPES = (40, 160)
"""The two greys in which ignored pixels are striped."""


class Tile(NamedTuple):
    """One image of a sheet."""

    image: Bytes
    """The pixels, shaped (3, height, width)."""
    labels: Bytes | None
    """The index of each pixel's class, if labels are to be drawn."""
    caption: str


def palette(classes: int) -> Bytes:
    """Return (classes, 3) colours: black, and then colours that tissue does not have."""
    colours = [bytes.fromhex(hue) for hue in ("000000", *HUES)]
    more = np.random.default_rng(0).integers(40, 256, (256, 3))
    return np.concatenate([[list(colour) for colour in colours], more])[:classes].astype(np.uint8)


def write_sheet(path: Path, tiles: Sequence[Tile], classes: Sequence[str], across: int = 6) -> None:
    """Save the tiles in rows as a PNG file that only its owner can read."""
    from matplotlib.font_manager import findfont

    font = ImageFont.truetype(findfont("DejaVu Sans"), 12)
    height = round(WIDTH * tiles[0].image.shape[1] / tiles[0].image.shape[2])
    width = across * (WIDTH + GAP) + GAP
    legend = _legend(tiles, classes, font, width)
    top = max((y + LINE + GAP for _, y, *_ in legend), default=GAP)
    sheet = Image.new("RGB", (width, top + -(-len(tiles) // across) * (height + LINE)), "white")
    draw = ImageDraw.Draw(sheet)
    for x, y, index, name in legend:
        swatch = np.full((12, 16), index, np.uint8)
        sheet.paste(Image.fromarray(_colours(swatch).astype(np.uint8)), (x, y + 2))
        draw.rectangle((x, y + 2, x + 15, y + 13), outline="grey")
        draw.text((x + 20, y), name, "black", font)
    for at, tile in enumerate(tiles):
        x, y = GAP + at % across * (WIDTH + GAP), top + at // across * (height + LINE)
        sheet.paste(_painted(tile, height), (x, y))
        draw.text((x, y + height + 1), " ".join(tile.caption.split())[:29], "black", font)
    with atomic(path) as partial:
        sheet.save(partial, "PNG")


def _legend(
    tiles: Sequence[Tile], classes: Sequence[str], font: ImageFont.FreeTypeFont, width: int
) -> list[tuple[int, int, int, str]]:
    """Lay out the labels that the tiles show: the place of each, its index and its name."""
    shown = {int(i) for tile in tiles if tile.labels is not None for i in np.unique(tile.labels)}
    entries, x, y = [], GAP, GAP
    for index in sorted(shown - {0}):
        name = "ignored" if index == IGNORE else " ".join(classes[index].split())
        length = 36 + round(font.getlength(name))
        if x > GAP and x + length > width:
            x, y = GAP, y + LINE
        entries.append((x, y, index, name))
        x += length
    return entries


def _colours(labels: Bytes) -> NDArray[np.integer]:
    stripes = np.take(STRIPES, np.indices(labels.shape).sum(0) // 4 % 2)
    return np.where((labels == IGNORE)[..., None], stripes[..., None], palette(256)[labels])


def _painted(tile: Tile, height: int) -> Image.Image:
    """Outline and tint each lesion in its class's colour, and stripe the ignored pixels."""
    image = Image.fromarray(tile.image.transpose(1, 2, 0)).resize((WIDTH, height))
    if tile.labels is None:
        return image
    resized = Image.fromarray(tile.labels.astype(np.uint8)).resize(
        image.size, Image.Resampling.NEAREST
    )
    labels, pixels = np.array(resized), np.array(image, float)
    edges = np.any([labels != np.roll(labels, s, axis) for s in (-1, 1) for axis in (0, 1)], 0)
    opacity = np.where(labels == IGNORE, 0.6, (labels > 0) * np.where(edges, 1, 0.3))[..., None]
    return Image.fromarray((pixels + opacity * (_colours(labels) - pixels)).astype(np.uint8))
