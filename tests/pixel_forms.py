"""One picture, saved in each of the ways in which programs store pixels."""

import zlib

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
"""How a camera stores an upright scene under each orientation tag."""

TIFF_LAYOUTS = {
    "tiff": {},
    "tiff big-endian": {"byteorder": ">"},
    "tiff lzw": {"compression": "lzw"},
    "tiff deflate tiles": {"compression": "zlib", "tile": (16, 16)},
    "tiff packbits": {"compression": "packbits"},
    "bigtiff": {"bigtiff": True},
    "tiff planar": {},
    "tiff with thumbnail": {},
    "tiff thumbnail first": {},
    "tiff pyramid": {},
}
PILLOW_MODES = {
    "png": ("1", "L", "LA", "P", "RGB", "RGBA"),
    "bmp": ("1", "L", "P", "RGB", "RGBA"),
    "gif": ("L", "P"),
    "ppm": ("1", "L", "RGB"),
    "webp": ("L", "RGB", "RGBA"),
    "pillow tiff": ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK"),
}
TAGGED = ("png", "webp", "pillow tiff", "jpeg", *TIFF_LAYOUTS)
"""The containers that can hold an orientation."""


def as_stored(pixels, tag):
    if tag == 1:
        return pixels
    places = np.arange(pixels.shape[0] * pixels.shape[1], dtype=np.int32).reshape(pixels.shape[:2])
    turned = np.asarray(Image.fromarray(places).transpose(TURNS[tag]))
    return pixels.reshape(-1, *pixels.shape[2:])[turned]


def paletted(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


def optimised(pixels, random):
    """As a palette of only the colours that occur, in any order."""
    colours, indices = np.unique(
        with_channels(pixels, 3).reshape(-1, 3), axis=0, return_inverse=True
    )
    order = random.permutation(len(colours))
    return paletted(np.argsort(order)[indices].reshape(pixels.shape[:2]), colours[order])


def with_channels(pixels, channels, opaque=255):
    """Grey, grey and alpha, RGB or RGBA."""
    if channels >= 3 and pixels.ndim == 2:
        pixels = np.dstack([pixels] * 3)
    if channels in (2, 4):
        pixels = np.dstack([pixels, np.full(pixels.shape[:2], opaque, pixels.dtype)])
    return pixels


def save_with_pillow(path, image, container, tag=1, **options):
    if tag != 1:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = tag
    if container == "webp":
        options.setdefault("lossless", True)
    if container == "pillow tiff":
        options["compression"] = "group4" if image.mode == "1" else "tiff_lzw"
    image.save(path, container.removeprefix("pillow "), **options)


def save_tiff(path, pixels, layout="tiff", tag=1, **options):
    channels = np.atleast_3d(pixels).shape[2]
    options = {"photometric": "rgb" if channels >= 3 else "minisblack"} | options
    options |= TIFF_LAYOUTS[layout] | {"extratags": [(274, "H", 1, tag, False)]}
    if channels in (2, 4):
        options["extrasamples"] = ["unassalpha"]
    if layout == "tiff planar" and channels > 1:
        pixels, options["planarconfig"] = np.moveaxis(pixels, 2, 0), "separate"
    opening = {key: options.pop(key) for key in ("byteorder", "bigtiff") if key in options}
    thumbnail = np.zeros((8, 8, 3), np.uint8)
    with tifffile.TiffWriter(path, **opening) as file:
        if layout == "tiff thumbnail first":
            file.write(thumbnail, photometric="rgb", subfiletype=1)
        file.write(pixels, subifds=1 if layout == "tiff pyramid" else None, **options)
        if layout == "tiff pyramid":
            file.write(pixels[::2, ::2], subfiletype=1, **options)
        if layout == "tiff with thumbnail":
            file.write(thumbnail, photometric="rgb")


def save_deep(path, pixels, container):
    """Sixteen bits a channel, which Pillow cannot write in colour."""
    if container == "png":
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    else:
        height, width = pixels.shape[:2]
        header = f"P{5 if pixels.ndim == 2 else 6} {width} {height} 65535\n"
        path.write_bytes(header.encode() + pixels.astype(">u2").tobytes())


def save_low_depth_png(path, values, bits):
    """Greys of 2 or 4 bits, made from a palette file by changing its colour type."""
    paletted(values, np.zeros((2**bits, 3))).save(path, "PNG", bits=bits)
    content = path.read_bytes()
    header = content[12:25] + b"\0" + content[26:29]
    rest = content[content.index(b"IDAT") - 4 :]
    path.write_bytes(content[:12] + header + zlib.crc32(header).to_bytes(4) + rest)
