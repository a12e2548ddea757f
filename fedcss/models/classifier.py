"""The classification network: any timm backbone, under a linear or a cosine classifier."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedcss.core.sizes import Size
from fedcss.device import autocast
from fedcss.models.backbones import Normalise, create_backbone
from fedcss.models.network import Encoder, Network
from fedcss.models.own import OwnPooledEncoder
from fedcss.scenario.settings import Model


class ClassifierOutput(NamedTuple):
    """What a classifier makes of a batch: (images, features) and (images, classes)."""

    features: Tensor
    logits: Tensor


class PooledEncoder(Encoder):
    """A timm network without its classifier, which gives (images, features)."""

    def __init__(self, model: Model, image_size: Size, *, load: bool) -> None:
        super().__init__()
        self.backbone = create_backbone(model, image_size, load=load)
        self.normalise = Normalise(self.backbone)
        self.rate_factor = 0.02 if hasattr(self.backbone, "cls_token") else 0.2
        hidden = getattr(self.backbone, "head_hidden_size", None)
        self.width: int = hidden or self.backbone.num_features

    def forward(self, images: Tensor) -> Tensor:
        with autocast():
            return self.backbone(self.normalise(images)).float()


class Classifier(Network):
    """An encoder that gives each image one vector of features, and a linear classifier of it."""

    def __init__(self, model: Model, image_size: Size, classes: Sequence[str], *, load: bool):
        kind = OwnPooledEncoder if model.network else PooledEncoder
        encoder = kind(model, image_size, load=load)
        super().__init__(model, encoder, nn.Module(), encoder.width, classes)

    def forward(self, images: Tensor) -> ClassifierOutput:
        features, rows = self.encoder(images), self.rows
        return ClassifierOutput(features, F.linear(features, rows[:, :-1], rows[:, -1]))


class CosineClassifier(Classifier):
    """UCIR's classifier, whose logits are scaled cosines. A ResNet loses its last activation."""

    FIRST_SCALE = 10.0

    def __init__(self, model: Model, image_size: Size, classes: Sequence[str], *, load: bool):
        super().__init__(model, image_size, classes, load=load)
        self.head.register_parameter("scale", nn.Parameter(torch.tensor([self.FIRST_SCALE])))
        if not model.network and (stage := getattr(self.encoder.backbone, "layer4", None)):
            setattr(stage[-1], "act3" if hasattr(stage[-1], "act3") else "act2", nn.Identity())

    def forward(self, images: Tensor) -> ClassifierOutput:
        features = self.encoder(images)
        return ClassifierOutput(features, self.head.get_parameter("scale") * self.cosines(features))

    def cosines(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features), F.normalize(self.rows[:, :-1]))
