import torch

from fedcss.augmentations.base import Augmentation


class Glare(Augmentation):
    """Paints a white spot, as the lamp does on wet tissue, and ignores the pixels that it hides."""

    radius: float = 0.1
    """The radius of the spot, as a share of the image's height."""

    def apply(self, images, masks, random):
        count, _, height, width = images.shape
        down, across = torch.rand(2, count, 1, 1, generator=random).to(images, non_blocking=True)
        rows = torch.arange(height, device=images.device)[:, None] - height * down
        columns = torch.arange(width, device=images.device) - width * across
        spot = rows.hypot(columns) < self.radius * height
        if masks is not None:
            masks = masks.masked_fill(spot, 255)
        return images.masked_fill(spot[:, None], 255), masks
