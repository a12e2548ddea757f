"""Your own network: a small U-Net. It returns features, and fedcss adds the classifier.

Run it with `fedcss run unet.yaml`, which also asks for the Dice loss.
"""

import torch
import torch.nn.functional as F
from torch import nn


def block(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.GroupNorm(2, outputs),
        nn.ReLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        nn.GroupNorm(2, outputs),
        nn.ReLU(),
    )


class UNet(nn.Module):
    """`width` and `depth` are keys under `model.network`."""

    def __init__(self, width: int = 16, depth: int = 3):
        super().__init__()
        widths = [width * 2**level for level in range(depth + 1)]
        self.down = nn.ModuleList(map(block, [3, *widths[:-1]], widths))
        self.up = nn.ModuleList(block(3 * one, one) for one in reversed(widths[:-1]))

    def forward(self, images):
        """Turn (images, 3, rows, columns) from 0 to 1 into (images, width, rows, columns)."""
        skips = [self.down[0](2 * images - 1)]
        for down in self.down[1:]:
            skips.append(down(F.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for up, skip in zip(self.up, reversed(skips), strict=True):
            features = up(torch.cat([F.interpolate(features, skip.shape[2:]), skip], 1))
        return features
