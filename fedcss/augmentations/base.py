"""The base class of an augmentation. Importing this loads no torch."""

from typing import TYPE_CHECKING

from fedcss.scenario.settings import Named

if TYPE_CHECKING:
    from torch import Generator, Tensor


class Augmentation(Named):
    """A random change to training images. Its fields are its keys in `training.augmentations`.

    Override `apply` to change pixels, `move` to turn, zoom or shift the picture, or both. For each
    batch, a site calls every `apply` in the order of the list. It then joins its usual crop and
    flip with every `move`, and resamples the images and their masks once.

        class Noise(Augmentation):
            std: float = 5.0

            def apply(self, images, masks, random):
                noise = torch.randn(images.shape, generator=random)
                return images + self.std * noise.to(images, non_blocking=True), masks

    Draw only from `random`, a generator on the CPU, or runs will not repeat. Treat each image on
    its own: the images of a batch may be labelled for different classes, and differential privacy
    assumes that one patient's image does not reach another's.
    """

    def apply(
        self, images: "Tensor", masks: "Tensor | None", random: "Generator"
    ) -> tuple["Tensor", "Tensor | None"]:
        """Return the changed images and masks, in the shapes that they came in.

        `images` are floats from 0 to 255 on the device, shaped (images, 3, height, width). `masks`
        are (images, height, width), with 255 for a pixel to ignore, or None in classification.
        """
        return images, masks

    def move(self, count: int, size: tuple[int, int], random: "Generator") -> "Tensor | None":
        """Return an affine map for each of `count` images, as (count, 2, 3) on the CPU.

        A map takes a point (x, y, 1) to its new place. Both are in pixels from the centre of the
        image, with x to the right and y downwards, and `size` is (height, width). What comes into
        view from beyond the image is black, and is ignored in the mask.
        """
        return None
