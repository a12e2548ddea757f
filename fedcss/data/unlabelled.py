"""New images without labels, read as a scenario's own data are."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from fedcss.core.errors import InputError, blamed_on
from fedcss.core.labels import Task
from fedcss.core.seeds import digest
from fedcss.core.version import is_plug_in, own_hooks
from fedcss.data.images import Range, deep_images, open_image, unused_range, usual_range
from fedcss.data.own import OwnData
from fedcss.data.source import Item, Source, reading_key
from fedcss.data.view import Example, View
from fedcss.scenario.settings import Data


class NewImages(Source):
    """Files that are read and cropped as those of other data are."""

    like: Source
    pixel_range: Range | None

    def catalogue(self, task: Task) -> list[Item]:
        raise NotImplementedError("the files are named by whoever has them")

    def open(self, path: str) -> Image.Image:
        if not _opens_itself(self.like):
            return open_image(path, self.pixel_range)
        with blamed_on(f"{path}: {type(self.like).__name__}"):
            return self.like.open(path)

    def field_of_view(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        return self.like.field_of_view(size)

    def content_digest(self, item: Item) -> str:
        reader = reading_key(self.like) if is_plug_in(type(self.like)) else self.like.format
        return digest(super().content_digest(item), reader, self.pixel_range)


def view_of_images(
    paths: Sequence[Path], data: Data, site: str = "", pixel_range: Range | None = None
) -> View:
    """`pixel_range` is for images that are on another scale than `data`."""
    assert isinstance(data, Source)
    if pixel_range and pixel_range[0] >= pixel_range[1]:
        raise InputError("--pixel-range: give the lower value first, as in 0 4095")
    if not (pixel_range or _opens_itself(data)) and isinstance(data, OwnData):
        pixel_range = data.pixel_range
    files = list(dict.fromkeys(map(str, paths)))
    if pixel_range and _opens_itself(data):
        raise InputError(f"--pixel-range: has no effect, as {type(data).__name__} opens the files")
    if not (pixel_range or _opens_itself(data)):
        _refuse_unused_range(files)
    source = NewImages(
        format="new images", image_size=data.image_size, like=data, pixel_range=pixel_range
    )
    return View(site, source, tuple(Example(Item(f, "", (), (f,)), ()) for f in files), ())


def _opens_itself(source: Source) -> bool:
    return "open" in own_hooks(type(source))


def _refuse_unused_range(files: Sequence[str]) -> None:
    peaks = {
        file: int(raster.samples.max())
        for file, raster in deep_images(files)
        if raster.samples.dtype.kind != "f"
    }
    if cause := unused_range(list(peaks.values())):
        low, high = usual_range(0, max(peaks.values()))
        raise InputError(
            f"{next(iter(peaks))}: {cause}; give black and white as data.pixel_range: "
            f"[{low}, {high}], or to `fedcss predict` as --pixel-range {low} {high}"
        )
