"""An update of DeepLabV3, with loading and augmentation, against torchvision's in float32."""

from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models import get_model
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.segmentation.deeplabv3 import DeepLabHead, DeepLabV3

import fedcss
from benchmarks.timing import Row, finished
from fedcss.device import device
from fedcss.engine.plan import strategy_of
from fedcss.method.protocol import ClientContext
from fedcss.models.inputs import images_of, label_maps_of


def measure(
    scratch: Path, name: str = "resnet101", size: int = 512, updates: int = 200
) -> Iterator[Row]:
    """A site's whole round is timed, from making its network to its upload, with warm-up."""
    overrides = {
        "data": {"format": "synthetic", "images": 48, "image_size": size},
        "sites": {"count": 1},
        "model": {"backbone": name, "pretrained": False},
        "strategy": {"name": "finetune"},
        "training": {"optimizer": "sgd", "batch_size": 16, "rounds": 1, "updates": updates},
    }
    (plan,) = fedcss.check("demo-endoscopy", overrides)
    settings, (step,), (site,) = plan.scenario, plan.steps, plan.sites
    method, view = strategy_of(settings), plan.arriving(site, step)
    model = method.server(settings).grow({}, step)
    images, labels = images_of(view), label_maps_of(view, step.classes)
    client = method.client(ClientContext(settings, site, plan.steps, view, None, scratch, scratch))
    ours = finished(lambda: client.train(0, model))
    plain = finished(lambda: _plain_round(name, images, labels, len(step.classes), updates))
    work = f"DeepLabV3-{name} update, batch 16, {size} px, {device()}"
    yield Row(work, 1000 * plain / updates, 1000 * ours / updates, "ms")


def _plain_round(name: str, images: Tensor, labels: Tensor, classes: int, updates: int) -> None:
    """At the same output stride of 16. It only flips, where fedcss also crops."""
    backbone = get_model(name, replace_stride_with_dilation=[False, False, True])
    encoder = IntermediateLayerGetter(backbone, {"layer4": "out"})
    network = DeepLabV3(encoder, DeepLabHead(2048, classes, (6, 12, 18))).to(device()).train()
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9, nesterov=True)
    for update in range(updates):
        chosen, axes = torch.randint(len(images), (16,)), [-1] * (update % 2)
        inputs, targets = (one[chosen].to(device()).flip(axes) for one in (images, labels))
        optimizer.zero_grad()
        F.cross_entropy(network(inputs / 127.5 - 1)["out"], targets.long()).backward()
        optimizer.step()
