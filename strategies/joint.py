"""Joint training: the ceiling, with neither federation nor forgetting."""

from fedcss.scenario.options import Fraction
from fedcss.strategies.finetune import Finetune, FinetuneClassifier


class Joint(Finetune):
    """All images and labels at one site, in one step."""

    pooled = True


class JointClassifier(FinetuneClassifier):
    """All images at one site, in one step, with every class drawn equally often."""

    pooled = True

    balance: Fraction = 1.0
