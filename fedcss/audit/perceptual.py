"""SIFID and LPIPS, from their published weights or not at all."""

import contextlib
import io
import warnings

import torch
from torch import Tensor, nn

from fedcss.audit.copies import Measure
from fedcss.core.errors import InputError
from fedcss.models.backbones import create_backbone
from fedcss.scenario.settings import Model

INCEPTION = Model(backbone="inception_v3.tv_in1k")


def load_measures() -> tuple[dict[str, Measure], list[str]]:
    """Return the measures whose weights can be loaded, and why the others cannot."""
    measures, missing = {}, []
    for name, load in {"sifid": load_sifid, "lpips": load_lpips}.items():
        try:
            measures[name] = load()
        except InputError as error:
            missing.append(f"{name.upper()} is not measured: {error}")
    return measures, missing


def load_sifid() -> Measure:
    """Load SIFID, which compares Inception-v3's 64 channels before its first pooling."""
    network = create_backbone(INCEPTION, 299, load=True)
    stem = nn.Sequential(network.Conv2d_1a_3x3, network.Conv2d_2a_3x3, network.Conv2d_2b_3x3).eval()

    @torch.no_grad()
    def sifid(picture: Tensor, source: Tensor) -> float:
        return frechet_distance(*stem(2 * torch.stack([picture, source]) - 1).flatten(2).double())

    return sifid


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Return the Fréchet distance between Gaussians fitted to two sets of (channels, positions)."""
    ours, theirs = first.cov(), second.cov()
    overlap = torch.linalg.eigvals(ours @ theirs).real.clamp_min(0).sqrt().sum()
    return float(
        (first.mean(1) - second.mean(1)).square().sum() + (ours + theirs).trace() - 2 * overlap
    )


def load_lpips() -> Measure:
    """Load LPIPS, version 0.1 on AlexNet, from its authors' package."""
    try:
        import lpips

        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            network = lpips.LPIPS(net="alex", verbose=False)
    except ImportError:
        raise InputError("install it with `pip install 'fedcss[lpips]'`") from None
    except (OSError, RuntimeError) as error:
        raise InputError(f"torchvision's AlexNet weights do not load ({error})") from None

    @torch.no_grad()
    def distance(picture: Tensor, source: Tensor) -> float:
        return float(network(picture[None], source[None], normalize=True))

    return distance
