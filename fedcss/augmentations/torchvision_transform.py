"""Any of torchvision's v2 transforms, or a subclass of theirs, as an augmentation."""

from typing import TYPE_CHECKING

from fedcss.augmentations.base import Augmentation
from fedcss.scenario.wrapper import Wrapper

if TYPE_CHECKING:
    from torch import Generator, Tensor


class TorchvisionTransform(Wrapper, Augmentation):
    """Applies a transform to one image at a time, as it would draw only once for a whole batch.

    The transform gets values from 0 to 1, and draws from torch's own generator, which is seeded.
    """

    wraps = "torchvision.transforms.v2.Transform"
    stock = ("torchvision.transforms.v2.",)
    supplied = ("fill",)  # It stays 0, which is black in an image and ignored in a mask.

    def apply(
        self, images: "Tensor", masks: "Tensor | None", random: "Generator"
    ) -> tuple["Tensor", "Tensor | None"]:
        import torch
        from torchvision.tv_tensors import Image, Mask

        transform = self.target(**self.arguments())
        if masks is None:
            return 255 * torch.stack([transform(Image(image / 255)) for image in images]), None
        shifted = masks + 1  # In bytes, 255 wraps round to 0, and so the fill comes back as 255.
        pairs = (
            transform(Image(image / 255), Mask(mask))
            for image, mask in zip(images, shifted, strict=True)
        )
        images, shifted = map(torch.stack, zip(*pairs, strict=True))
        return 255 * images, shifted - 1
