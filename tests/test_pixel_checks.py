"""`check` stops on pixels that are ambiguous or cannot be meant, and names the key that helps."""

from dataclasses import replace

import numpy as np
import pixel_forms as forms
import pytest
import tifffile
import tiny
from PIL import Image

import fedcss
from fedcss import InputError
from fedcss.core.seeds import digest, file_digest
from fedcss.data.folders import Folders
from fedcss.data.source import Item
from fedcss.data.unlabelled import view_of_images
from fedcss.data.view import Example, View
from fedcss.experiment.planning.survey import survey

COUNT = 8


def lesion(number, shape=(40, 48)):
    y, x = np.mgrid[: shape[0], : shape[1]]
    return ((y - 12) ** 2 + (x - 12 - number) ** 2 < 7**2).astype(np.uint8)


def picture(number, shape=(40, 48)):
    """Its lesion is darker than 100, and the rest is not."""
    noise = np.random.default_rng(number).integers(80, size=(*shape, 3))
    return (noise + 170 * (1 - lesion(number, shape))[..., None]).astype(np.uint8)


def written(root, image=picture, mask=lambda n: lesion(n) * 255, **keys):
    """A source of eight frames. A maker returns an array, a Pillow image, or a way to save one."""
    for folder, make in (("images", image), ("masks", mask)):
        (root / folder).mkdir(exist_ok=True)
        for number in range(COUNT):
            path, made = root / folder / f"{number}.png", make(number)
            if isinstance(made, np.ndarray):
                forms.save_tiff(path, made)
            else:
                made(path) if callable(made) else made.save(path)
    places = {"images": root / "images", "masks": root / "masks"}
    return Folders(format="folders", **{"classes": {"a": 255}} | places | keys)


def changed(source, **keys):
    return Folders.model_validate(source.model_dump() | keys)


def assert_masks_lie_on_the_lesions(source):
    items = survey(source, "segmentation").items
    assert len(items) == COUNT
    for item in items:
        dark = np.asarray(source.image(item))[..., 0] < 100
        assert np.array_equal(source.read_masks(item)["a"], dark)


def tagged(pixels, tag, written_tag):
    image = Image.fromarray(forms.as_stored(pixels, tag))
    return lambda path: forms.save_with_pillow(path, image, "png", written_tag)


@pytest.mark.parametrize("shape", [(40, 48), (40, 40)])
@pytest.mark.parametrize("tag", range(2, 9))
def test_masks_fit_their_images_whichever_has_an_orientation_tag(tmp_path, tag, shape):
    def source(image_tag, mask_turn, mask_tag):
        return written(
            tmp_path,
            lambda n: tagged(picture(n, shape), image_tag, image_tag),
            lambda n: tagged(lesion(n, shape) * 255, mask_turn, mask_tag),
        )

    assert_masks_lie_on_the_lesions(source(tag, tag, tag))
    assert_masks_lie_on_the_lesions(source(1, tag, tag))
    for drawn_on, turn in (("stored", tag), ("upright", 1)):
        untagged = source(tag, turn, 1)
        if drawn_on == "upright" and tag >= 5 and shape[0] != shape[1]:
            assert_masks_lie_on_the_lesions(untagged)
            continue
        with pytest.raises(InputError, match=r"EXIF.*0\.png.*data\.masks_drawn_on"):
            survey(untagged, "segmentation")
        assert_masks_lie_on_the_lesions(changed(untagged, masks_drawn_on=drawn_on))


def test_twelve_bit_images_stop_until_their_range_is_given(tmp_path):
    source = written(tmp_path, lambda n: picture(n).astype("u2") * 16)
    data = source.model_dump(mode="json", exclude_defaults=True) | {"image_size": 32}
    path = tiny.write(tmp_path, tiny.SEGMENTATION, data=data, sites={"count": 1})
    with pytest.raises(InputError, match=r"reach only 3984.*data.pixel_range: \[0, 4095\]"):
        fedcss.check(path)
    (plan,) = fedcss.check(path, {"data.pixel_range": [0, 4095]})
    files = sorted((tmp_path / "images").iterdir())
    for view in (
        view_of_images(files, plan.scenario.data),
        view_of_images(files, source, pixel_range=(0, 4095)),
    ):
        assert np.array_equal(view.source.image(view.examples[0].item), picture(0))
    with pytest.raises(InputError, match="--pixel-range 0 4095"):
        view_of_images(files, source)


@pytest.mark.parametrize("dark", [1, 4])
def test_a_dark_frame_keeps_the_scale_of_its_set_but_two_scales_stop(tmp_path, dark):
    source = written(tmp_path, lambda n: picture(n).astype("u2") * (16 if n < dark else 257))
    if dark > 1:
        with pytest.raises(InputError, match="two scales"):
            survey(source, "segmentation")
        source = changed(source, pixel_range=[0, 65535])
    assert np.array_equal(source.image(survey(source, "segmentation").items[0]), picture(0) // 16)


def resized_smoothly(number):
    return Image.fromarray(lesion(number) * 2).resize((96, 80), Image.Resampling.BILINEAR)


@pytest.mark.parametrize(
    ("files", "oddity"),
    [
        ({"image": lambda n: picture(n) // 16}, "blank_images"),
        ({"image": lambda n: 255 - picture(n) // 64}, "blank_images"),
        ({"mask": lambda n: lesion(n) * 0}, "no_lesions"),
        ({"ignore": 255, "classes": {"a": 1}}, "no_lesions"),
        ({"mask": lambda n: 255 - lesion(n) * 255}, "border_lesions"),
        ({"mask": lambda n: (lesion(n) ^ (n < 3)) * 255}, "border_lesions"),
        ({"mask": lambda n: lesion(n) * 0 + 255}, "border_lesions"),
        (
            {
                "image": lambda n: picture(n, (80, 96)),
                "mask": resized_smoothly,
                "classes": {"a": 1, "b": 2},
            },
            "thin_classes",
        ),
    ],
)
def test_an_outcome_that_is_rarely_meant_stops_unless_it_is_allowed(tmp_path, files, oddity):
    source = written(tmp_path, **files)
    with pytest.raises(InputError, match=f"\\.png.*add {oddity} to data.allow$"):
        survey(source, "segmentation")
    assert len(survey(changed(source, allow=oddity), "segmentation").items) == COUNT


@pytest.mark.parametrize(
    "files",
    [
        {"mask": lambda n: (lesion(n) | (n < 4)) * 255},
        {"mask": lambda n: lesion(n) * 255 * (n == 0)},
        {"image": lambda n: picture(n) * (n > 1)},
        {"mask": lambda n: lesion(n) + np.roll(lesion(n), 6, 1), "classes": {"a": 1, "b": 2}},
    ],
)
def test_full_healthy_and_dark_frames_and_nested_classes_are_ordinary(tmp_path, files):
    source = written(tmp_path, duplicates="keep", **files)
    assert len(survey(source, "segmentation").items) == COUNT


def test_inverted_masks_are_read_once_their_background_is_named(tmp_path):
    inverted = written(tmp_path, mask=lambda n: Image.fromarray(lesion(n) == 0))
    assert_masks_lie_on_the_lesions(changed(inverted, classes={"background": 255, "a": 0}))


def test_swapped_folders_are_said_once_and_a_mask_is_not_its_own_image(tmp_path):
    source = written(tmp_path)
    with pytest.raises(InputError, match=r"swapped.*data\.images and data\.masks") as error:
        survey(changed(source, images=source.masks, masks=source.images), "segmentation")
    assert len(error.value.problems) == 1
    with pytest.raises(InputError, match="same file as their masks"):
        survey(written(tmp_path, image=lambda n: lesion(n) * 255), "segmentation")


def test_palettes_that_renumber_the_classes_stop(tmp_path):
    colours = [[255, 0, 0], [0, 255, 0]]
    source = written(
        tmp_path,
        mask=lambda n: forms.paletted(lesion(n), [[0, 0, 0], colours[n % 2]]),
        classes={"a": 1, "b": 2},
    )
    with pytest.raises(InputError, match=r"palettes.*data\.mask_values"):
        survey(source, "segmentation")
    assert_masks_lie_on_the_lesions(changed(source, mask_values="stored"))
    items = survey(changed(source, classes=dict(zip("ab", colours, strict=True))), "segmentation")
    assert [item.classes for item in items.items] == [("a",), ("b",)] * 4


def test_boolean_tiff_masks_are_read_as_they_were_saved(tmp_path):
    def mask(number):
        return lambda path: tifffile.imwrite(path, lesion(number) > 0)

    assert_masks_lie_on_the_lesions(written(tmp_path, mask=mask, classes={"a": 1}))


def test_only_the_keys_that_are_set_and_decide_pixels_enter_the_digest(tmp_path):
    source = written(tmp_path)
    item = source.catalogue("segmentation")[0]
    plain = digest(digest([file_digest(path) for path in item.files]), {"a": 255})
    assert source.content_digest(item) == plain
    assert changed(source, allow="no_lesions").content_digest(item) == plain
    keys = {"pixel_range": [0, 4095], "mask_values": "shown", "masks_drawn_on": "stored"}
    digests = {changed(source, **{key: value}).content_digest(item) for key, value in keys.items()}
    assert len(digests - {plain}) == 3


def test_relabelling_one_of_three_masks_changes_the_label_digest(tmp_path):
    source, classes = written(tmp_path, image_size=32), ("background", "a", "b")
    files = (str(tmp_path / "images/0.png"), *(str(tmp_path / f"masks/{n}.png") for n in (0, 3, 7)))
    item = Item("0", "0", ("a", "b"), files, masked=("a", "a", "b"))
    before, after = (
        View("", source, (Example(one, ("a", "b")),), ("a", "b"))
        for one in (item, replace(item, masked=("a", "b", "b")))
    )
    assert not np.array_equal(before.label_maps(classes), after.label_maps(classes))
    assert before.label_digests(classes) != after.label_digests(classes)
