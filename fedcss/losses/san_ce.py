"""SAN-CE, EndoCSS's self-adaptive noisy cross-entropy: logits get more noise at every step."""

import torch
from torch import Tensor


def self_adaptive_noise(
    logits: Tensor, step: int, std: float, mean: float, random: torch.Generator
) -> Tensor:
    """Multiply each pixel's logits by 1 + step (mean + std |x|), with a standard normal x."""
    shape = (len(logits), 1, *logits.shape[2:])
    noise = torch.randn(shape, generator=random, device=logits.device, dtype=logits.dtype)
    return logits * (1 + step * (mean + std * noise.abs()))
