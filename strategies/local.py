"""No federation: what each site would have on its own."""

from fedcss.strategies.finetune import Finetune, FinetuneClassifier


class Local(Finetune):
    """Each site fine-tunes a model of its own, and sends nothing."""

    uploads = ()


class LocalClassifier(FinetuneClassifier):
    """Each site fine-tunes a model of its own, and sends nothing."""

    uploads = ()
