"""The focal loss (Lin et al., ICCV 2017), which turns down the examples that are already right."""

from torch import Tensor

SMALLEST_DOUBT = 1e-12
"""It keeps the gradient finite where an answer is certain and gamma is below 1."""


def focal(cross_entropies: Tensor, gamma: float) -> Tensor:
    """Multiply each cross-entropy, -log p, by (1 - p) to the power gamma."""
    doubt = -(-cross_entropies).expm1()
    return doubt.clamp_min(SMALLEST_DOUBT) ** gamma * cross_entropies
