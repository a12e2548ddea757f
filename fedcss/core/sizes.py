"""The size of an image: one number for a square, or its height and its width."""

from collections.abc import Sequence

Size = int | Sequence[int]


def sides(size: Size) -> tuple[int, int]:
    """Return the height and the width. Pillow wants them the other way round."""
    height, width = (size, size) if isinstance(size, int) else size
    return height, width


def in_words(size: Size) -> str:
    """Write a size for a message, as "224 pixels" or as "192 x 256 pixels"."""
    height, width = sides(size)
    return f"{height} pixels" if height == width else f"{height} x {width} pixels"
