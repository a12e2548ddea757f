"""The focal loss (Lin et al., ICCV 2017), which turns down the examples that are already right."""

from torch import Tensor

from fedcss.losses.cross_entropy import cross_entropy_map

SMALLEST_DOUBT = 1e-12
"""It keeps the gradient finite where an answer is certain and gamma is below 1."""


def focal(cross_entropies: Tensor, gamma: float) -> Tensor:
    """Multiply each cross-entropy, -log p, by (1 - p) to the power gamma."""
    doubt = -(-cross_entropies).expm1()
    return doubt.clamp_min(SMALLEST_DOUBT) ** gamma * cross_entropies


def focal_map(
    logits: Tensor, labels: Tensor, background: Tensor, scepticism: float, gamma: float
) -> Tensor:
    """Return the focal loss of each pixel, with the arguments of `cross_entropy_map`.

    Each reading of the background has its own p. With one for their mixture, a pixel that passes
    for another site's class would count as right, and `scepticism` would lose its effect.
    """
    lenient = focal(cross_entropy_map(logits, labels, background), gamma)
    if not scepticism:
        return lenient
    return lenient.lerp(focal(cross_entropy_map(logits, labels, background, 1), gamma), scepticism)
