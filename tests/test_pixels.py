"""What an image or a mask means does not depend on how its file stores it."""

from itertools import chain, product

import numpy as np
import pixel_forms as forms
import pytest
import tifffile
from PIL import Image, ImageFilter
from scipy.ndimage import maximum_filter, minimum_filter

from fedcss import InputError
from fedcss.data.images import open_image, suggest_range
from fedcss.data.mask_codes import look_like_masks, suggest_codes
from fedcss.data.masks import VOID, MaskOptions, binary_mask, coded_masks

Y, X = np.mgrid[:72, :96]
LABELS = np.zeros((72, 96), np.uint8)
LABELS[(Y - 24) ** 2 + (X - 26) ** 2 < 15**2] = 1
LABELS[(Y - 40) ** 2 + (X - 48) ** 2 < 17**2] = 2
LABELS[(Y - 20) ** 2 + (X - 78) ** 2 < 9**2] = 3
LESION = (LABELS == 1).astype(np.uint8)
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [128, 128, 0]], np.uint8)
GREYS = np.array([0, 85, 170, 255], np.uint8)
PHOTO = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)

MASKS = {
    "0 and 1": (LESION, LESION, {"a": 1}),
    "0 and 1 called 255": (LESION, LESION, {"a": 255}),
    "0 and 255": (LESION, LESION * 255, {"a": 255}),
    "0 and 255 in a file of its own": (LESION, LESION * 255, None),
    "red in a file of its own": (LESION, COLOURS[LESION], None),
    "healthy": (LESION * 0, LESION * 0, {"a": 1, "b": 2, VOID: 255}),
    "small numbers": (LABELS, LABELS, {"a": 1, "b": 2, "c": 3}),
    "greys": (LABELS, GREYS[LABELS], {"a": 85, "b": 170, "c": 255}),
    "colours": (LABELS, COLOURS[LABELS], {"a": "#ff0000", "b": "#00ff00", "c": "#808000"}),
}
"""Each has its true labels, its pixels, and its `data.classes`."""
SPREAD_OUT = [name for name, (_, pixels, _) in MASKS.items() if pixels.max() > 3]


def labels_in(path, codes, values=None):
    options = MaskOptions(values)
    if codes is None:
        return binary_mask(str(path), options).astype(int)
    regions = coded_masks(str(path), codes, options)
    return sum(at * regions[name] for at, name in enumerate(codes, 1) if name in regions)


def tags_for(container, random):
    return (1, int(random.integers(2, 9))) if container in forms.TAGGED else (1,)


def eight_bit_forms(path, pixels, random):
    """Save `pixels` to `path` in one lossless form after another, and yield the form's name."""
    grey = pixels.ndim == 2
    for container, modes in forms.PILLOW_MODES.items():
        for mode, tag in product(modes, tags_for(container, random)):
            if (mode in ("1", "L", "LA") and not grey) or (
                mode == "1" and pixels[pixels < 255].any()
            ):
                continue
            stored = forms.as_stored(pixels, tag)
            image = forms.optimised(stored, random) if mode == "P" else Image.fromarray(stored)
            forms.save_with_pillow(path, image.convert(mode), container, tag)
            yield container, mode, tag
    for layout, channels in product(forms.TIFF_LAYOUTS, (1, 2, 3, 4) if grey else (3, 4)):
        tag = int(random.integers(1, 9))
        forms.save_tiff(
            path, forms.with_channels(forms.as_stored(pixels, tag), channels), layout, tag
        )
        yield layout, channels, tag


def deep_forms(path, pixels, dtypes, random):
    choices = (1, 2, 3, 4) if pixels.ndim == 2 else (3, 4)
    for dtype, channels in product(dtypes, choices):
        layout, tag = random.choice(list(forms.TIFF_LAYOUTS)), int(random.integers(1, 9))
        stored = forms.as_stored(pixels, tag).astype(dtype)
        forms.save_tiff(path, forms.with_channels(stored, channels, 1), layout, tag)
        yield layout, dtype, channels, tag
    for container, channels in product(("png", "ppm"), choices):
        if "u2" in dtypes and (container == "png" or channels in (1, 3)):
            forms.save_deep(
                path, forms.with_channels(pixels.astype("u2"), channels, 65535), container
            )
            yield container, channels


@pytest.mark.parametrize("picture", [PHOTO // 64 * 85, PHOTO[..., 0], PHOTO[..., 0] // 128 * 255])
def test_an_image_is_the_same_in_every_lossless_form(tmp_path, picture):
    path, random, clean = (
        tmp_path / "x.jpg",
        np.random.default_rng(0),
        forms.with_channels(picture, 3),
    )
    for form in eight_bit_forms(path, picture, random):
        assert np.array_equal(open_image(str(path)), clean), form
    for values, dtypes, pixel_range in (
        (picture.astype(int) * 257, ("u2", "u4", "i4", "i8", "u8"), None),
        (picture / 255, ("f2", "f4", "f8"), None),
        (picture.astype(int) * 16 + 15, ("u2", "i2", "i8", "f4"), (0, 4095)),
        (picture.astype(int) * 16 - 1024, ("i2", "f4"), (-1024, 3071)),
        (picture, ("u2", "i8", "f8"), (0, 255)),
    ):
        for form in deep_forms(path, values, dtypes, random):
            assert np.array_equal(open_image(str(path), pixel_range), clean), (form, pixel_range)


def test_an_image_with_a_stated_depth_or_white_at_zero(tmp_path):
    path, grey = tmp_path / "x", PHOTO[..., 0].astype(int) // 85 * 85
    for bits, photometric in product((2, 4, 8, 12, 16), ("minisblack", "miniswhite")):
        values = grey * (2**bits - 1) // 255
        values = 2**bits - 1 - values if photometric == "miniswhite" else values
        stored = values.astype("u1" if bits <= 8 else "u2")
        tifffile.imwrite(path, stored, bitspersample=bits, photometric=photometric)
        assert np.array_equal(np.asarray(open_image(str(path)))[..., 0], grey), (bits, photometric)
    for bits in (2, 4):
        forms.save_low_depth_png(path, grey * (2**bits - 1) // 255, bits)
        assert np.array_equal(np.asarray(open_image(str(path)))[..., 0], grey), bits


def test_an_image_is_nearly_the_same_in_every_lossy_form(tmp_path):
    path, smooth = tmp_path / "x", np.dstack([X * 2, Y * 3, X + Y]).astype(np.uint8)
    for mode, tag in product(("RGB", "CMYK"), range(1, 9)):
        image = Image.fromarray(forms.as_stored(smooth, tag)).convert(mode)
        forms.save_with_pillow(path, image, "jpeg", tag, quality=95)
        assert abs(np.asarray(open_image(str(path)), int) - smooth).max() < 8, (mode, tag)
    for save in (
        lambda: tifffile.imwrite(path, smooth, compression="jpeg"),
        lambda: Image.fromarray(smooth).save(path, "TIFF", compression="jpeg", quality=95),
        lambda: Image.fromarray(smooth).convert("YCbCr").save(path, "TIFF"),
        lambda: Image.fromarray(smooth).convert("LAB").save(path, "TIFF"),
        lambda: Image.fromarray(smooth).save(path, "WEBP", quality=95),
    ):
        save()
        assert abs(np.asarray(open_image(str(path)), int) - smooth).mean() < 2


def test_a_colour_tiff_that_claims_to_be_grey_is_read_in_colour(tmp_path):
    tifffile.imwrite(tmp_path / "x", PHOTO, photometric="minisblack", planarconfig="contig")
    assert np.array_equal(open_image(str(tmp_path / "x")), PHOTO)


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda p: Image.new("1", (9000, 9000)).save(p, "PNG"), "more than the limit"),
        (lambda p: tifffile.imwrite(p, np.zeros((5, 24, 32), "u1")), "several pages"),
        (lambda p: forms.save_tiff(p, PHOTO.astype("f4")), r"data.pixel_range: \[0, 255\]"),
        (lambda p: tifffile.imwrite(p, Y.astype("i2") - 9), r"data.pixel_range: \[-9, 62\]"),
        (lambda p: tifffile.imwrite(p, np.full((9, 9), np.nan)), "not a number"),
        (lambda p: p.write_bytes(b""), "no known image format"),
    ],
)
def test_an_image_that_cannot_be_read_is_named_with_the_cause(tmp_path, save, cause):
    save(path := tmp_path / "x.png")
    with pytest.raises(InputError, match=f"x.png: .*{cause}"):
        open_image(str(path))


def test_a_file_that_was_cut_short_is_refused_or_whole(tmp_path):
    path, random = tmp_path / "x", np.random.default_rng(0)
    for form in eight_bit_forms(path, PHOTO[..., 0], random):
        content = path.read_bytes()
        path.write_bytes(content[: random.integers(len(content))])
        try:
            assert np.array_equal(np.asarray(open_image(str(path)))[..., 0], PHOTO[..., 0]), form
        except InputError as error:
            assert "not a readable image" in str(error)


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        (PHOTO, {}),
        (PHOTO.astype("u2") * 257, {}),
        (PHOTO / 255, {}),
        (PHOTO.astype("u2") * 16, {"pixel_range": [0, 4095]}),
        (PHOTO.astype("f4"), {"pixel_range": [0, 255]}),
    ],
)
def test_the_suggested_range_is_that_of_the_whole_set(tmp_path, values, keys):
    forms.save_tiff(tmp_path / "dark", values // 32)
    forms.save_tiff(tmp_path / "bright", values)
    assert suggest_range([tmp_path / "dark", tmp_path / "bright"]) == keys


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_the_same_in_every_lossless_form(tmp_path, name):
    (truth, pixels, codes), path, random = MASKS[name], tmp_path / "x", np.random.default_rng(1)
    for form in eight_bit_forms(path, pixels, random):
        try:
            labels = labels_in(path, codes)
        except InputError as error:
            assert form[1] == "P" and "data.mask_values" in str(error), form
            labels = labels_in(path, codes, "shown")
        assert np.all(labels == truth), form
    for form in deep_forms(path, pixels, ("u2", "i2", "u4", "i4", "i8", "u8", "f4", "f8"), random):
        assert np.all(labels_in(path, codes) == truth), form
    for form in deep_forms(path, pixels.astype(int) * 257, ("u2", "i4"), random):
        assert np.all(labels_in(path, codes) == truth), form
    for form in deep_forms(path, pixels / 255, ("f4", "f8"), random):
        assert np.all(labels_in(path, codes) == truth), form


@pytest.mark.parametrize("codes", [{"a": 1}, {"a": 255}, None, {"a": 1, "b": 2}])
def test_a_white_is_zero_mask_is_read_as_stored_or_asks_which_is_meant(tmp_path, codes):
    path, several = tmp_path / "x", len(codes or ()) > 1
    for dtype, white in ((bool, 1), ("u1", 1), ("u1", 255), ("u2", 65535), ("f4", 1))[
        : 2 if several else 5
    ]:
        tifffile.imwrite(path, (LESION * float(white)).astype(dtype), photometric="miniswhite")
        assert np.array_equal(labels_in(path, codes), LESION), dtype
        if not several and (dtype, white) != ("u1", 1):
            tifffile.imwrite(path, ((1.0 - LESION) * white).astype(dtype), photometric="miniswhite")
            with pytest.raises(InputError, match=r"white is zero.*data\.mask_values"):
                labels_in(path, codes)
            assert np.array_equal(labels_in(path, codes, "shown"), LESION), dtype
            assert np.array_equal(labels_in(path, codes, "stored"), 1 - LESION), dtype


@pytest.mark.parametrize("container", ["png", "bmp", "pillow tiff"])
@pytest.mark.parametrize(
    "palette", [COLOURS, 255 - COLOURS, [[255] * 3, [0] * 3, [90] * 3, [9] * 3], [[0] * 3] * 4]
)
def test_palette_indices_are_classes_whatever_colours_show_them(tmp_path, container, palette):
    for truth, codes in product((LABELS, LABELS * 0), [{"a": 1, "b": 2, "c": 3, VOID: 255}]):
        forms.save_with_pillow(tmp_path / "x", forms.paletted(truth, palette), container)
        assert np.all(labels_in(tmp_path / "x", codes) == truth)
    for truth in (LESION, LESION * 0):
        forms.save_with_pillow(tmp_path / "x", forms.paletted(truth, palette[:2]), container)
        assert np.all(labels_in(tmp_path / "x", {"a": 1}) == truth)


@pytest.mark.parametrize("bits", [2, 4])
def test_a_mask_of_few_bits_holds_numbers_or_greys(tmp_path, bits):
    forms.save_low_depth_png(tmp_path / "numbers", LABELS, bits)
    assert np.array_equal(labels_in(tmp_path / "numbers", MASKS["small numbers"][2]), LABELS)
    forms.save_low_depth_png(tmp_path / "greys", LABELS * ((2**bits - 1) // 3), bits)
    assert np.array_equal(labels_in(tmp_path / "greys", MASKS["greys"][2]), LABELS)


@pytest.mark.parametrize(
    ("ink", "paper"), list(product(("red", "white", "black"), ("black", "white")))
)
@pytest.mark.parametrize("opacity", [255, 100])
def test_a_mask_drawn_on_a_transparent_layer(tmp_path, ink, paper, opacity):
    layer = Image.composite(
        *(Image.new("RGB", (96, 72), c) for c in (ink, paper)), Image.fromarray(LESION > 0)
    )
    layer.putalpha(Image.fromarray(LESION * opacity))
    layer.save(tmp_path / "x.png")
    assert np.array_equal(labels_in(tmp_path / "x.png", None), LESION)


BLURS = {
    "jpeg 95": lambda image, path: image.save(path, "JPEG", quality=95),
    "jpeg 75": lambda image, path: image.save(path, "JPEG", quality=75),
    "jpeg 50": lambda image, path: image.save(path, "JPEG", quality=50),
    "webp": lambda image, path: image.save(path, "WEBP", quality=80),
    "jpeg in tiff": lambda image, path: tifffile.imwrite(
        path, np.asarray(image), compression="jpeg"
    ),
    "jpeg saved as png": lambda image, path: (
        image.save(path, "JPEG", quality=85),
        Image.open(path).copy().save(path, "PNG"),
    ),
    "blur": lambda image, path: image.filter(ImageFilter.GaussianBlur(0.8)).save(path, "PNG"),
    "anti-aliased": lambda image, path: (
        image.resize((192, 144), Image.Resampling.NEAREST)
        .crop((1, 1, 193, 145))
        .reduce(2)
        .save(path, "PNG")
    ),
    "lanczos": lambda image, path: (
        image.resize((125, 94), Image.Resampling.LANCZOS)
        .resize(image.size, Image.Resampling.LANCZOS)
        .save(path, "PNG")
    ),
}


def assert_same_but_for_edges(labels, truth):
    """Each pixel has a class that truly lies beside it, and few have moved."""
    for label in np.unique(labels):
        assert maximum_filter(truth == label, 5)[labels == label].all(), label
    assert (labels != truth).sum() < 0.25 * (
        maximum_filter(truth, 3) != minimum_filter(truth, 3)
    ).sum() + 60


@pytest.mark.parametrize(("name", "blur"), list(product(SPREAD_OUT, BLURS)))
def test_blurred_edges_leave_no_phantom_class(tmp_path, name, blur):
    (truth, pixels, codes), path = MASKS[name], tmp_path / "x"
    BLURS[blur](Image.fromarray(pixels), path)
    assert_same_but_for_edges(labels_in(path, codes), truth)
    if codes:
        suggested = suggest_codes([path])
        order = sorted(
            suggested, key=lambda c: np.median(truth[coded_masks(str(path), suggested)[c]])
        )
        assert len(order) == len(codes)
        assert_same_but_for_edges(labels_in(path, {c: suggested[c] for c in order}), truth)


@pytest.mark.parametrize("quality", [50, 75, 95])
def test_a_small_lesion_in_a_jpeg_is_a_class_too(tmp_path, quality):
    truth = np.where((Y - 45) ** 2 + (X - 69) ** 2 < 6**2, 2, LESION)
    Image.fromarray(COLOURS[truth]).save(tmp_path / "x", "JPEG", quality=quality)
    green, red = suggest_codes([tmp_path / "x"]).values()
    assert_same_but_for_edges(labels_in(tmp_path / "x", {"a": red, "b": green}), truth)


def test_a_thin_class_survives_compression(tmp_path):
    truth = LABELS.copy()
    truth[66:68, 8:88] = 2
    Image.fromarray(GREYS[truth]).save(tmp_path / "x", "JPEG", quality=90)
    assert np.array_equal(labels_in(tmp_path / "x", MASKS["greys"][2])[64:], truth[64:])


@pytest.mark.parametrize(
    ("image", "container", "codes", "cause"),
    [
        (LABELS, "PNG", {"a": 1, "b": 3}, "holds 2, which no class"),
        (np.where(Y < 2, 255, X // 8).astype("u1"), "PNG", {"a": 255}, "holds the values 0, 1, 2"),
        (LESION * 2, "PNG", {"a": 1}, "holds the values 0, 2"),
        (LESION * 200, "PNG", {"a": 255}, "holds the values 0, 200"),
        (forms.paletted(LESION * 2, COLOURS), "PNG", {"a": 255}, "holds the values 0, 2"),
        (LABELS, "PNG", {"a": 1}, "holds the values 0, 1, 2"),
        (LABELS, "JPEG", {"a": 1, "b": 2, "c": 3}, "lossy compression"),
        (LESION, "JPEG", {"a": 1}, "lossy compression"),
        (GREYS[LABELS], "PNG", {"a": 255}, "holds the values 0, 85, 170"),
        (GREYS[LABELS], "JPEG", {"a": 255}, "where one class was expected"),
        (GREYS[LABELS], "JPEG", {"a": 85, "c": 255}, "holds 170"),
        (np.array([0, 1, 255, 0], np.uint8)[LABELS], "PNG", {"a": 1}, "0, 1, 255"),
        (
            np.where((X + Y < 2), 128, LESION * 255).astype("u1"),
            "PNG",
            {"a": 255, "b": 60},
            "holds 128",
        ),
        (COLOURS[LABELS], "PNG", {"a": 1, "b": 2}, "is a colour mask"),
        (COLOURS[LABELS] // 255, "PNG", {"a": 1}, "is a colour mask"),
        (COLOURS[LABELS], "PNG", {"a": "#ff0000", "b": "#00ff00"}, "holds #808000"),
        (COLOURS[LABELS], "JPEG", {"a": "#ff0000", "b": "#00ff00"}, "which no class is given"),
        (COLOURS[LABELS], "JPEG", None, "several colours"),
        (LABELS.astype("f4") * 0.75, "TIFF", {"a": 1}, "fractions"),
        (LESION > 0, "PNG", {"a": 1, VOID: 255}, "data.mask_values"),
        (forms.paletted(3 - LABELS, COLOURS[::-1]), "PNG", {"a": 1, "b": 2, "c": 3}, "mask_values"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(tmp_path, image, container, codes, cause):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(tmp_path / "x.png", container)
    with pytest.raises(InputError, match=f"x.png: .*{cause}"):
        labels_in(tmp_path / "x.png", codes)


@pytest.mark.parametrize("name", ["0 and 1", "0 and 255", "small numbers", "greys", "colours"])
def test_suggested_classes_find_the_true_regions_in_every_form(tmp_path, name):
    (truth, pixels, _), path, random = MASKS[name], tmp_path / "x", np.random.default_rng(2)
    wanted = sorted((truth == label).tobytes() for label in np.unique(truth)[1:])
    for form in chain(
        eight_bit_forms(path, pixels, random),
        deep_forms(path, pixels, ("u2", "i8", "f4"), random),
        deep_forms(path, pixels.astype(int) * 257, ("u2",), random),
        deep_forms(path, pixels / 255, ("f4",), random),
    ):
        regions = coded_masks(str(path), suggest_codes([path]))
        assert sorted(region.tobytes() for region in regions.values()) == wanted, form


@pytest.mark.parametrize(
    ("images", "container", "classes"),
    [
        (
            [COLOURS[LESION], COLOURS[LESION * 2]],
            "JPEG",
            {"class #00ff00": "#00ff00", "class #ff0000": "#ff0000"},
        ),
        (
            [COLOURS[LESION], COLOURS[LESION * 2]],
            "GIF",
            {"class #00ff00": "#00ff00", "class #ff0000": "#ff0000"},
        ),
        ([LESION * 255, LESION * 0], "JPEG", {"lesion": 255}),
        ([np.where(X + Y < 4, 11, LESION * 255).astype("u1")], "PNG", {"lesion": 255}),
        (
            [np.where(Y > 60, 25 - X // 80 * Y % 12, LESION * 255).astype("u1")],
            "PNG",
            {"lesion": 255},
        ),
        ([LESION, LESION * 2], "PNG", {"class 1": 1, "class 2": 2}),
        ([LESION + 1], "PNG", {"background": 1, "class 2": 2}),
        ([255 - COLOURS[LESION]], "PNG", {"background": "#ffffff", "class #00ffff": "#00ffff"}),
        ([forms.paletted(LESION * n, [255] * 3 + [0] * 3) for n in (0, 1)], "PNG", {"lesion": 1}),
    ],
)
def test_classes_are_suggested_for_the_whole_set(tmp_path, images, container, classes):
    for at, image in enumerate(images):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / str(at), container)
    assert suggest_codes(sorted(tmp_path.iterdir())) == classes


@pytest.mark.parametrize("container", ["PNG", "JPEG", "GIF"])
def test_photographs_are_not_taken_for_masks(tmp_path, container):
    photo = np.array(Image.fromarray(PHOTO).resize((96, 72), Image.Resampling.BICUBIC))
    photo[(Y - 36) ** 2 + (X - 48) ** 2 > 36**2] = 0
    Image.fromarray(photo).save(tmp_path / "x", container)
    assert not look_like_masks([tmp_path / "x"])
    with pytest.raises(InputError, match="swapped"):
        suggest_codes([tmp_path / "x"])
