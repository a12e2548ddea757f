"""The little that is kept of each decoded image, to compare it with the others."""

import hashlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 32
"""The width and height of the grey thumbnail."""
COLOUR_SIDE = 8
BORDER = 32
"""The black around a video frame is at most this grey level."""

FINGERPRINT = np.dtype(
    [
        ("digest", "V16"),
        ("grey", np.uint8, (SIDE, SIDE)),
        ("colours", np.uint8, (COLOUR_SIDE, COLOUR_SIDE, 3)),
    ]
)
"""A digest of all the pixels, and two thumbnails of the picture inside its black border."""

Bytes = NDArray[np.uint8]
Fingerprints = NDArray[np.void]
"""One FINGERPRINT for each image."""


def fingerprint(image: Image.Image) -> bytes:
    """The FINGERPRINT of an RGB image. It does not depend on how a lossless file stored it."""
    pixels = hashlib.sha256(str(image.size).encode())
    pixels.update(image.tobytes())
    small = _without_border(image.reduce(max(min(image.size) // (4 * SIDE), 1)))
    small = small.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    colours = small.resize((COLOUR_SIDE, COLOUR_SIDE), Image.Resampling.BILINEAR)
    return pixels.digest()[:16] + small.convert("L").tobytes() + colours.tobytes()


def is_lit(grey: Bytes) -> NDArray[np.bool_]:
    """Which pixels of (..., height, width) are not black. In a dim picture, less counts as lit."""
    return np.asarray(grey > np.minimum(grey.max((-2, -1), keepdims=True) // 4, BORDER))


def _without_border(image: Image.Image) -> Image.Image:
    """Cut off the outer rows and columns that are mostly black."""
    lit = is_lit(np.asarray(image.convert("L")))
    if lit.all():
        return image
    rows, columns = (np.flatnonzero(lit.mean(axis) > 0.25).tolist() for axis in (1, 0))
    if not (rows and columns):
        return image
    return image.crop((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))
