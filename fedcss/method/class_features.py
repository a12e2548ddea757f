"""A site's features class by class, for an extra payload, and the groups that they rest on."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.errors import InputError
from fedcss.core.labels import ALL, BACKGROUND, class_key
from fedcss.core.memory import INFERENCE_BATCH, at_once
from fedcss.core.payloads import Arrays, Payload
from fedcss.data.view import View
from fedcss.device import device, on_device
from fedcss.method.protocol import Client, ClientContext
from fedcss.method.statistics.client import StatisticsClient
from fedcss.models.inputs import images_of, label_maps_of
from fedcss.models.network import Network
from fedcss.privacy.min_count import counted_for, without_rare_features


def class_features(context: ClientContext, source: Network | Client, model: Arrays) -> Arrays:
    """Return (images, features) by class, from a trained network or a client's frozen extractor.

    A feature that is non-zero in only one or two of a class's images is blanked.
    """
    if isinstance(source, Network):
        features = _of_network(context, source)
    elif isinstance(source, StatisticsClient):
        features = {name: rows for name, rows, _ in source.classes(model)}
    else:
        name = context.settings.strategy.name
        raise InputError(f"strategy.name: {name} has no features of whole images; use site.view")
    min_count = context.settings.privacy.min_count
    return {name: without_rare_features(rows, min_count) for name, rows in features.items()}


def groups_behind(context: ClientContext, payload: Payload) -> dict[str, int]:
    """Count the groups that show each class of a payload. All groups stand behind its rest."""
    groups: dict[str, set[str]] = {name: set() for name in context.step.classes}
    for chunk, members in _members(context):
        for name, inside in members.items():
            shown = inside.flatten(1).any(1).tolist()
            groups[name] |= {e.item.group for e, s in zip(chunk.examples, shown, strict=True) if s}
    groups[ALL] = {example.item.group for example in context.view.examples}
    keys = {counted_for(name) for name in payload.arrays}
    return {name: len(members) for name, members in groups.items() if class_key(name) in keys}


@torch.no_grad()
def _of_network(context: ClientContext, network: Network) -> Arrays:
    rows = {name: [torch.empty(0, network.width, device=device())] for name in _classes(context)}
    for chunk, members in _members(context):
        output = network(on_device(images_of(chunk)))
        segmenting = context.settings.task == "segmentation"
        maps = (output.maps[-1] if segmenting else output.features[:, :, None, None]).float()
        for name, inside in members.items():
            shown = inside.flatten(1).any(1)
            areas = F.adaptive_avg_pool2d(on_device(inside[shown, None].float()), maps.shape[2:])
            rows[name].append((maps[on_device(shown)] * areas).sum((2, 3)) / areas.sum((2, 3)))
    return {name: torch.cat(parts) for name, parts in rows.items()}


def _classes(context: ClientContext) -> tuple[str, ...]:
    labelled = context.view.labelled
    return (BACKGROUND, *labelled) if context.settings.task == "segmentation" else labelled


def _members(context: ClientContext) -> Iterator[tuple[View, dict[str, Tensor]]]:
    """A few images at a time, with each class's pixels. In classification an image is one pixel."""
    classes, settings = context.step.classes, context.settings
    for chunk in context.view.chunks(at_once(INFERENCE_BATCH, settings.data.image_size)):
        if settings.task == "segmentation":
            labels = label_maps_of(chunk, classes)
        else:
            labels = torch.tensor([[[classes.index(one.classes[0])]] for one in chunk.examples])
        yield chunk, {name: labels == classes.index(name) for name in _classes(context)}
