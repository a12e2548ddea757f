"""Image files as people have them: finding them, and reading each as 8-bit RGB."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from fedcss.core.errors import InputError
from fedcss.core.seeds import file_digest
from fedcss.data.decoding import UPRIGHT, Raster, decode, may_be_deep, upright

Range = tuple[float, float]

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
USUAL_WHITES = (1, 255, 1023, 4095, 16383, 32767, 65535)
RANGE_KEY = "data.pixel_range"


@dataclass(frozen=True)
class Storage:
    """How the file of an image differs from the upright 8-bit picture that it was read as."""

    orientation: int = UPRIGHT
    peak: int | None = None
    """The highest value of a file that was taken to use the full range of 16 bits."""


def open_image(path: str, pixel_range: Range | None = None) -> Image.Image:
    """Upright, as 8-bit RGB, and without its transparency.

    `pixel_range` gives black and white for a file of 16 bits or more. By default they are 0 and
    65535, or 0 and 1 for floats.
    """
    raster, peak = decode(path), None
    if raster.white:
        black, white = 0.0, float(raster.white)
    else:
        whole = raster.samples.dtype.kind != "f"
        black, white = pixel_range or (0, 65535 if whole else 1)
        low, high = _extremes(raster, path)
        slack = 0 if whole else (white - black) / 512  # Arithmetic on floats overshoots a little.
        if low < black - slack or high > white + slack:
            raise InputError(
                f"{path}: its values run from {low:g} to {high:g}, but black and white are taken "
                f"to be {black:g} and {white:g}; give those of the whole set, as in "
                f"{RANGE_KEY}: {usual_range(low, high)}"
            )
        peak = int(high) if whole and not pixel_range else None
    image = Image.fromarray(upright(raster.eight_bits(black, white), raster.orientation))
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.info["storage"] = Storage(raster.orientation, peak)
    return image


def storage_of(image: Image.Image) -> Storage:
    """What `open_image` noted about an image's file."""
    return image.info.get("storage", Storage())


def usual_range(low: float, high: float) -> list[int]:
    """The narrowest range of whole bits that holds some values."""
    if low < 0:
        return [math.floor(low), math.ceil(high)]
    return [0, next((white for white in USUAL_WHITES if high <= white), math.ceil(high))]


def unused_range(peaks: Sequence[int]) -> str | None:
    """Say so if images that were taken to use all 16 bits do not. A few dark ones are fine."""
    if peaks and max(peaks) < 2**15:
        return (
            f"the images of 16 bits or more reach only {max(peaks)}, and would be dark if white "
            "were 65535"
        )
    if (dim := sum(peak < 2**12 for peak in peaks)) > max(3, len(peaks) / 5):
        return (
            f"of {len(peaks)} images of 16 bits or more, {dim} stay below 4096 while others reach "
            f"{max(peaks)}, as if they were on two scales"
        )
    return None


def suggest_range(paths: Sequence[Path]) -> dict[str, list[int]]:
    """The key `pixel_range` for `fedcss init`, if some images need it."""
    extremes, whole = list[float](), True
    for path, raster in deep_images(list(map(str, paths))):
        extremes += _extremes(raster, path)
        whole &= raster.samples.dtype.kind != "f"
    if not extremes:
        return {}
    found = usual_range(min(extremes), max(extremes))
    return {} if found == [0, 65535 if whole else 1] else {"pixel_range": found}


def deep_images(paths: Sequence[str]) -> Iterator[tuple[str, Raster]]:
    """Decode those files that do not say which value is white."""
    for path in filter(may_be_deep, paths):
        if not (raster := decode(path)).white:
            yield path, raster


def files_below(folder: Path, *, deep: bool = True) -> list[Path]:
    """Every file but the hidden ones, in an order that does not depend on the file system."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}")
    found, entered = [], set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        entered.add(real := os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if deep and _visible(name) and os.path.realpath(Path(real, name)) not in entered
        ]
        found += [Path(parent, name) for name in names if _visible(name)]
    return sorted(found, key=str)


def images_below(folder: Path, *, deep: bool = True) -> list[Path]:
    return [path for path in files_below(folder, deep=deep) if path.suffix.lower() in SUFFIXES]


def images_by_stem(folder: Path, *, deep: bool = True) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in images_below(folder, deep=deep):
        twin = found.setdefault(path.stem, path)
        if twin != path and file_digest(twin) != file_digest(path):
            raise InputError(f"{twin} and {path} share a name but differ; remove one")
    return found


def _extremes(raster: Raster, path: str) -> Range:
    low, high = float(raster.samples.min()), float(raster.samples.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{path}: some of its pixels are infinite or not a number")
    return low, high


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")
