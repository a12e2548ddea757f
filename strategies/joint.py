"""Joint training: the ceiling, with neither federation nor forgetting."""

from fedcss.strategies.finetune import Finetune


class Joint(Finetune):
    """All images and labels at one site, in one step."""

    pooled = True
