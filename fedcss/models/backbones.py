"""Networks from timm, with the weights that a scenario names and never any others."""

from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
import torch
import torch.nn.functional as F
from timm.layers.patch_embed import PatchEmbed
from torch import Tensor, nn

from fedcss.core.errors import InputError
from fedcss.core.seeds import file_digest
from fedcss.core.sizes import Size
from fedcss.models.checkpoints import load_checkpoint
from fedcss.scenario.options import unknown
from fedcss.scenario.settings import WEIGHT_FILES, Model

THIN_CHANNELS = 16


def timm_configuration(model: Model) -> Any:
    """What timm knows of the named weights, such as their image size, mean and deviation."""
    name = model.timm_name
    if not timm.is_model(name):
        raise InputError(
            f"model.backbone: {unknown('timm model', name, timm.list_models())} "
            f"(a weights file's name ends in one of {', '.join(WEIGHT_FILES)})"
        )
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise InputError(f"model.backbone: {unknown('weights', name, tagged)}") from None


def check_backbone(model: Model) -> None:
    """Raise an InputError unless the weights exist or can be asked for. Downloads nothing."""
    if model.network:
        return
    configuration = timm_configuration(model)
    if model.file and not model.file.is_file():
        raise InputError(f"model.backbone: there is no file {model.file}")
    if model.pretrained and not (model.file or configuration.hf_hub_id):
        raise InputError(f"model.backbone: timm has no pretrained weights for {model.timm_name}")


def weights_file(model: Model) -> Path | None:
    """The pretrained weights, downloaded if this machine does not have them yet."""
    check_backbone(model)
    if model.file or model.network or not model.pretrained:
        return model.file
    source = (timm_configuration(model).hf_hub_id, "model.safetensors")
    if isinstance(local := huggingface_hub.try_to_load_from_cache(*source), str):
        return Path(local)
    try:
        return Path(huggingface_hub.hf_hub_download(*source))
    except Exception as error:
        raise InputError(
            f"model.backbone: cannot download {source[0]} ({str(error).splitlines()[0]}); "
            "without a network, give a weights file as the backbone"
        ) from None


def weights_digest(model: Model) -> str | None:
    file = weights_file(model)
    return file_digest(file) if file else None


def create_backbone(model: Model, image_size: Size, *, load: bool, **options: Any) -> Any:
    """The network without its classifier; with `load`, holding its pretrained weights."""
    if timm_configuration(model).fixed_input_size:
        options["img_size"] = image_size
    network = timm.create_model(model.timm_name, num_classes=0, **options)
    if patches := _patch_embedding(network):
        patches.strict_img_size = False  # `Normalise` resizes images to whole patches.
    _subsample_before_thin_convolutions(network)
    if load and (file := weights_file(model)):
        load_checkpoint(network, file, model.timm_name)
    return network


def _subsample_before_thin_convolutions(network: nn.Module) -> None:
    """The result is the same. torch's CPU gradient of a strided 1x1 convolution over a few
    channels-last channels, as in the stems of FastViT and RepVGG, crashes the process.
    """
    for layer in (one for one in network.modules() if isinstance(one, nn.Conv2d)):
        pointwise = layer.kernel_size == (1, 1) and layer.padding == (0, 0)
        if pointwise and layer.stride != (1, 1) and layer.in_channels < THIN_CHANNELS:
            layer.register_forward_pre_hook(partial(_subsample, layer.stride))
            layer.stride = (1, 1)


def _subsample(stride: tuple[int, ...], _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]


def _patch_embedding(backbone: Any) -> PatchEmbed | None:
    patches = getattr(backbone, "patch_embed", None)
    return patches if isinstance(patches, PatchEmbed) else None


class Normalise(nn.Module):
    """From pixel values of 0 to 255 to what a backbone was trained on.

    A transformer would not see a remainder of less than a patch, so its images are resized.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        patches = _patch_embedding(backbone)
        self.patch: int = patches.patch_size[0] if patches else 1
        for name in ("mean", "std"):
            values = torch.tensor(backbone.pretrained_cfg[name])
            self.register_buffer(name, 255 * values.view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        images = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        size = tuple(side // self.patch * self.patch for side in images.shape[2:])
        return images if size == images.shape[2:] else F.interpolate(images, size, mode="bilinear")
