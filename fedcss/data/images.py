"""Image files as people have them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedcss.core.errors import InputError
from fedcss.core.seeds import file_digest

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm")
MOST_PIXELS = 80_000_000


def open_picture(path: str) -> Image.Image:
    """Upright, in the mode that the file has. The content decides the format, not the name."""
    with _naming(path):
        try:
            with Image.open(path) as image:
                _within_limit(*image.size)
                if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                    raise ValueError("it has several pages; save each as a file of its own")
                return ImageOps.exif_transpose(image)
        except UnidentifiedImageError:
            return _open_tiff(path)


def open_image(path: str) -> Image.Image:
    """As 8-bit RGB. Sixteen bits are scaled from their full range, and transparency is dropped."""
    image = open_picture(path)
    with _naming(path):
        if image.mode[0] in "IF":
            values = np.asarray(image)
            if image.mode == "F" or values.min() < 0 or not 255 < values.max() < 2**16:
                raise ValueError(
                    f"its values run from {values.min()} to {values.max()}, so its white is "
                    "unknown; save it with 8 bits, or with the full range of 16"
                )
            image = Image.fromarray((values >> 8).astype(np.uint8))
        return image.convert("RGBA" if "transparency" in image.info else "RGB").convert("RGB")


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


def _open_tiff(path: str) -> Image.Image:
    """Some public polyp sets have colour TIFFs that claim to be grey, which Pillow refuses."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            page = file.series[0]
            _within_limit(page.sizes["width"], page.sizes["height"])
            pixels = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
        return Image.fromarray((pixels >> 8).astype(np.uint8) if pixels.dtype == "u2" else pixels)
    except (tifffile.TiffFileError, TypeError, LookupError):
        raise ValueError("its content is in no known image format") from None


def _within_limit(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ValueError(f"{width} x {height} is more than the limit of {MOST_PIXELS:,} pixels")


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: not a readable image ({cause})") from None


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")
