"""Any image file as one plain form, from which both images and masks are read."""

import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from fedcss.core.errors import InputError

Numbers = NDArray[Any]
Bytes = NDArray[np.uint8]

MOST_PIXELS = 80_000_000
UPRIGHT = 1
"""The orientation tag of a file that needs no turning."""

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_COLOUR_SPACES = {5: "CMYK", 6: "YCbCr", 8: "LAB"}
_SEVERAL_PAGES = "it has several pages; save each as a file of its own"
_DAMAGE = (
    *(OSError, ValueError, SyntaxError, EOFError, LookupError, TypeError, ArithmeticError),
    *(RuntimeError, struct.error, zlib.error, Image.DecompressionBombError),
)
"""What the decoders raise on a damaged file."""


@dataclass(frozen=True)
class Raster:
    """The numbers that a file stores, and what the file says about how to show them."""

    samples: Numbers
    """(height, width) greys or palette indices, or (height, width, 3) colours."""
    white: int | None = 255
    """The value of full brightness. Files of 16 bits or more do not say how many they use."""
    palette: Bytes | None = None
    """(256, 3)."""
    alpha: Numbers | None = None
    """(height, width), which is 0 where the picture is transparent."""
    white_is_zero: bool = False
    orientation: int = UPRIGHT
    """The EXIF or TIFF tag, from 1 to 8. It has not been applied."""
    lossy: bool = False

    def eight_bits(self, black: float, white: float) -> Bytes:
        """The greys or colours that a viewer shows, given the samples that are black and white."""
        if self.palette is not None:
            return self.palette.take(self.samples, axis=0)
        span, shown = white - black, self.samples
        if (black, white) != (0, 255) or shown.dtype != np.uint8:
            above = shown.astype(np.float32) - np.float32(black)
            # Equal bins drop the low bits exactly, but a range of few values needs rounding.
            scaled = above * (256 / (span + 1)) if span > 255 else above * (255 / span) + 0.5
            shown = scaled.clip(0, 255).astype(np.uint8)
        return 255 - shown if self.white_is_zero else shown


def decode(path: str) -> Raster:
    """The content decides the format, not the name."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - Path is slow for tiny images.
            is_tiff = file.peek(4).startswith(_TIFF_SIGNATURES)
            return _decode_tiff(file) if is_tiff else _decode_with_pillow(file, path)
    except UnidentifiedImageError:
        cause = "its content is in no known image format"
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise InputError(f"{path}: not a readable image ({cause})")


def upright(pixels: Numbers, orientation: int) -> Numbers:
    """Turn or mirror stored pixels as an orientation tag says."""
    if swaps_sides(orientation):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def swaps_sides(orientation: int) -> bool:
    """Whether a tag exchanges width and height."""
    return orientation >= 5


def has_palette(path: str) -> bool:
    """Tell from the header alone."""
    try:
        with Image.open(path) as image:
            return image.mode in ("P", "PA")
    except _DAMAGE:
        return False


def may_be_deep(path: str) -> bool:
    """False if the header alone shows that a file has no more than eight bits a channel."""
    try:
        with Image.open(path) as image:
            if isinstance(image, TiffImageFile):
                return max(image.tag_v2.get(ExifTags.Base.BitsPerSample, [1])) > 8
            return image.format == "PPM" or any(";16" in str(tile[3]) for tile in image.tile)
    except _DAMAGE:
        return True


def _decode_with_pillow(file: BinaryIO, path: str) -> Raster:
    with Image.open(file) as image:
        _within_limit(*image.size)
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError(_SEVERAL_PAGES)
        raster = _unscaled(image, path) or _as_loaded(image)
        lossy = image.format in ("JPEG", "MPO", "AVIF") or (
            image.format == "WEBP" and b"VP8L" not in Path(path).read_bytes()
        )
        tag = image.getexif().get(ExifTags.Base.Orientation)
        return replace(raster, orientation=_orientation(tag), lossy=lossy)


def _unscaled(image: ImageFile, path: str) -> Raster | None:
    """The stored numbers of those files that Pillow would stretch or cut to eight bits."""
    if image.format not in ("PNG", "PPM"):
        return None
    decoder, _, offset, layout = image.tile[0]
    if layout in ("RGB;16B", "RGBA;16B", "LA;16B"):
        from imagecodecs import png_decode

        return _from_channels(png_decode(Path(path).read_bytes()), white=None)
    if layout in ("L;2", "L;4"):
        loaded, white = _as_loaded(image), 3 if layout == "L;2" else 15
        return replace(loaded, samples=loaded.samples // (255 // white), white=white)
    if decoder == "ppm" and isinstance(layout, tuple):
        shape, white = (image.height, image.width, len(image.getbands())), layout[1]
        stored = np.fromfile(path, ">u2" if white > 255 else "u1", np.prod(shape), offset=offset)
        return _from_channels(stored.reshape(shape), white=None if white == 65535 else white)
    return None


def _as_loaded(image: Image.Image) -> Raster:
    if image.mode[0] in "IF":
        return Raster(np.asarray(image), white=None)
    alpha = None
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    if image.mode == "1":
        return Raster(np.asarray(image).astype(np.uint8), white=1, alpha=alpha)
    if image.mode == "P":
        colours = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
        return Raster(np.asarray(image), palette=_padded(colours), alpha=alpha)
    mode = "L" if image.mode in ("L", "LA") else "RGB"
    return Raster(np.asarray(image if image.mode == mode else image.convert(mode)), alpha=alpha)


def _decode_tiff(handle: BinaryIO) -> Raster:
    """Pillow refuses many TIFFs, and hides the stored numbers of others."""
    import tifffile

    with tifffile.TiffFile(handle) as file:
        page = _main_page(file)
        _within_limit(page.imagewidth, page.imagelength)
        planes, _, height, width, channels = page.shaped
        stored = page.asarray(maxworkers=1).reshape(planes, height, width, channels)
        pixels = stored[0] if planes == 1 else np.moveaxis(stored[..., 0], 0, -1)
        if pixels.dtype.kind not in "buif":
            raise ValueError(f"its pixels are of the type {pixels.dtype}")
        bits, jpeg = page.bitspersample, page.compression in (6, 7)
        white = 2**bits - 1 if isinstance(bits, int) and bits < 16 else None
        space = _TIFF_COLOUR_SPACES.get(page.photometric)
        if space and not (jpeg and space == "YCbCr"):  # The JPEG decoder has made it RGB.
            raster = _from_colour_space(pixels, space)
        else:
            raster = _from_channels(pixels.astype(np.uint8) if bits == 1 else pixels, white)
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
            if page.colormap is None:
                raise ValueError("its palette is missing")
            colours = page.colormap.T
            raster = replace(raster, palette=_padded(colours >> (8 if colours.max() > 255 else 0)))
        return replace(
            raster,
            alpha=None if page.extrasamples[:1] == (0,) else raster.alpha,  # It is unspecified.
            white_is_zero=page.photometric == 0 and "PhotometricInterpretation" in page.tags,
            orientation=_orientation(page.tags.valueof("Orientation")),
            lossy=jpeg,
        )


def _main_page(file: Any) -> Any:
    """The largest page, provided that the others are thumbnails or the levels of a pyramid."""
    pages = [one for page in file.pages for one in (page, *(page.pages or ())) if not one.is_mask]
    if not pages:
        raise ValueError("it holds no picture")
    main, *others = sorted(pages, key=lambda page: -page.imagewidth * page.imagelength)
    half = main.imagewidth * main.imagelength / 2
    if main.imagedepth > 1 or any(
        page.imagewidth * page.imagelength > half and not page.is_reduced for page in others
    ):
        raise ValueError(_SEVERAL_PAGES)
    return main


def _from_channels(pixels: Numbers, white: int | None) -> Raster:
    """Three channels are colours, even in the TIFFs of public polyp sets that call them grey."""
    channels = pixels.shape[2]
    if channels > 4:
        raise ValueError(f"it has {channels} channels; save it as grey or RGB")
    samples = pixels[..., :3] if channels >= 3 else pixels[..., 0]
    return Raster(samples, white, alpha=pixels[..., -1] if channels in (2, 4) else None)


def _from_colour_space(pixels: Numbers, mode: str) -> Raster:
    height, width, _ = pixels.shape
    channels = pixels[..., : Image.getmodebands(mode)] >> (8 * pixels.itemsize - 8)
    image = Image.frombytes(mode, (width, height), channels.astype(np.uint8).tobytes())
    return Raster(np.asarray(image.convert("RGB")))


def _padded(colours: Numbers) -> Bytes:
    if len(colours) > 256:
        raise ValueError("its palette has more than 256 colours; save it as grey or RGB")
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(colours)] = colours
    return palette


def _orientation(tag: Any) -> int:
    return int(tag) if tag in range(1, 9) else UPRIGHT


def _within_limit(width: int, height: int) -> None:
    if not 0 < width * height <= MOST_PIXELS:
        size = "more than the limit of" if width * height else "not between 1 and"
        raise ValueError(f"{width} x {height} is {size} {MOST_PIXELS:,} pixels")
