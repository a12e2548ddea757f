"""Colour jitter, as one affine map of the three channels for each image."""

import math
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fedcss.augmentations.base import Augmentation
from fedcss.scenario.options import Fraction

if TYPE_CHECKING:
    from torch import Generator, Tensor

TO_YIQ = ((0.299, 0.587, 0.114), (0.5959, -0.2746, -0.3213), (0.2115, -0.5227, 0.3112))
"""From red, green and blue to luma and two axes of chroma."""


class Colour(Augmentation):
    """Changes the brightness, contrast, saturation and hue of each image at random."""

    brightness: Fraction = 0.2
    """The brightness is multiplied by a factor within this distance of 1."""
    contrast: Fraction = 0.2
    """The contrast is multiplied by a factor within this distance of 1."""
    saturation: Fraction = 0.2
    """The saturation is multiplied by a factor within this distance of 1."""
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.02
    """The hue turns either way by up to this share of the colour wheel."""

    def apply(
        self, images: "Tensor", masks: "Tensor | None", random: "Generator"
    ) -> tuple["Tensor", "Tensor | None"]:
        import torch

        reach = torch.tensor([self.brightness, self.contrast, self.saturation, self.hue])
        draws = reach * (2 * torch.rand(len(images), 4, generator=random) - 1)
        brightness, contrast, saturation = (1 + draws[:, :3]).T
        chroma = torch.polar(saturation, 2 * math.pi * draws[:, 3])
        in_yiq, to_yiq = torch.eye(3).repeat(len(images), 1, 1), torch.tensor(TO_YIQ)
        in_yiq[:, 1, 1] = in_yiq[:, 2, 2] = chroma.real
        in_yiq[:, 1, 2], in_yiq[:, 2, 1] = -chroma.imag, chroma.imag
        of_pixel = (brightness * contrast)[:, None, None] * to_yiq.inverse() @ in_yiq @ to_yiq
        of_mean = (brightness * (1 - contrast))[:, None, None] * to_yiq[:1]
        of_pixel, of_mean = (one.to(images, non_blocking=True) for one in (of_pixel, of_mean))
        pixels = images.flatten(2)
        changed = torch.baddbmm(of_mean @ pixels.mean(2, keepdim=True), of_pixel, pixels)
        return changed.clamp_(0, 255).view(images.shape), masks
