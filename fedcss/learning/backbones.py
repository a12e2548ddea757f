"""Networks from timm, with the weights that a scenario names and never any others."""

import sys
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
import torch
from torch import Tensor, nn

from fedcss.core.errors import InputError
from fedcss.core.seeds import file_digest
from fedcss.scenario.options import unknown
from fedcss.scenario.settings import Model


def _configuration(model: Model) -> Any:
    name = model.timm_name
    if not timm.is_model(name):
        raise InputError(f"model.backbone: {unknown('timm model', name, timm.list_models())}")
    try:
        return timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tagged = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise InputError(f"model.backbone: {unknown('weights', name, tagged)}") from None


def check_backbone(model: Model) -> None:
    """Raise an InputError unless the weights exist or can be asked for. Downloads nothing."""
    configuration = _configuration(model)
    if model.file and not model.file.is_file():
        raise InputError(f"model.backbone: there is no file {model.file}")
    if model.pretrained and not (model.file or configuration.hf_hub_id):
        raise InputError(f"model.backbone: timm has no pretrained weights for {model.timm_name}")


def weights_file(model: Model) -> Path | None:
    """The pretrained weights, downloaded if this machine does not have them yet."""
    check_backbone(model)
    if model.file or not model.pretrained:
        return model.file
    source = (_configuration(model).hf_hub_id, "model.safetensors")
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


def create_backbone(model: Model, image_size: int, *, load: bool, **options: Any) -> Any:
    """The network without its classifier; with `load`, holding its pretrained weights."""
    if _configuration(model).fixed_input_size:
        options["img_size"] = image_size
    network = timm.create_model(model.timm_name, num_classes=0, **options)
    if load and (file := weights_file(model)):
        _load_exactly(network, file, model.timm_name)
    return network


def _load_exactly(network: Any, file: Path, name: str) -> None:
    """timm's own loader would leave a layer random if the file lacked it."""
    adapt = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    try:
        state = timm.models.load_state_dict(str(file))
        result = network.load_state_dict(adapt(state, network) if adapt else state, strict=False)
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{file}: does not hold weights for {name}: {cause}") from None
    classifier = network.pretrained_cfg["classifier"]
    surplus = [key for key in result.unexpected_keys if not key.startswith(classifier)]
    if misfits := result.missing_keys + surplus:
        cause = f"{len(misfits)} arrays are missing or left over, such as {misfits[0]}"
        raise InputError(f"{file}: does not hold weights for {name}: {cause}")


class Normalise(nn.Module):
    """From pixel values of 0 to 255 to what a backbone was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        for name in ("mean", "std"):
            values = torch.tensor(backbone.pretrained_cfg[name])
            self.register_buffer(name, 255 * values.view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
