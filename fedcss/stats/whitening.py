"""A projection that makes features nearly independent, as per-feature mixtures assume they are."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.payloads import Arrays

STRENGTH = 0.75
"""At 1 every direction gets the same variance, and the noisiest count as much as the clearest."""


def fit_whitening(features: Tensor, components: int) -> Arrays:
    """The main directions of the standardised features. It needs more images than components."""
    features = features.double().cpu()
    mean, spread = features.mean(0), features.std(0)
    scales = spread + 0.01 * spread.mean()
    standard = (features - mean) / scales
    variances, directions = (
        a.flip(-1)[..., :components] for a in torch.linalg.eigh(standard.T @ standard)
    )
    gains = (variances / variances[0]).clamp_min(1e-8) ** (-STRENGTH / 2)
    return {"mean": mean.float(), "matrix": (directions * gains / scales[:, None]).float()}


def whiten(features: Tensor, whitening: Arrays) -> Tensor:
    """Project features and scale them to unit length. Without a whitening, nothing changes."""
    if not whitening:
        return features
    mean, matrix = (whitening[name].to(features.device).double() for name in ("mean", "matrix"))
    return F.normalize((features.double() - mean) @ matrix).float()
