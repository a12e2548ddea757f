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

CHUNK = 512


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
    classes = context.step.classes
    groups: dict[str, set[str]] = {name: set() for name in classes}
    for chunk, labels in _labelled(context):
        for example, image in zip(chunk.examples, labels, strict=True):
            for at in image.flatten().bincount()[: len(classes)].nonzero()[:, 0].tolist():
                groups[classes[at]].add(example.item.group)
    groups[ALL] = {example.item.group for example in context.view.examples}
    keys = {counted_for(name) for name in payload.arrays}
    return {name: len(members) for name, members in groups.items() if class_key(name) in keys}


@torch.no_grad()
def _of_network(context: ClientContext, network: Network) -> Arrays:
    segmenting, labelled = context.settings.task == "segmentation", context.view.labelled
    names = (BACKGROUND, *labelled) if segmenting else labelled
    rows = {name: [torch.empty(0, network.width, device=device())] for name in names}
    size = at_once(INFERENCE_BATCH, context.settings.data.image_size)
    for chunk, all_labels in _labelled(context):
        for images, labels in zip(
            images_of(chunk).split(size), all_labels.split(size), strict=True
        ):
            output = network(on_device(images))
            maps = (output.maps[-1] if segmenting else output.features[:, :, None, None]).float()
            for name in names:
                rows[name].append(_means(maps, labels == context.step.classes.index(name)))
    return {name: torch.cat(parts) for name, parts in rows.items()}


def _means(maps: Tensor, inside: Tensor) -> Tensor:
    """The mean of each image's maps over some of its pixels, for the images that have any."""
    height, width = maps.shape[2:]
    shown = inside.flatten(1).any(1).nonzero()[:, 0]
    areas = F.adaptive_avg_pool2d(on_device(inside[shown, None].float()), (height, width))
    return (maps[on_device(shown)] * areas).sum((2, 3)) / areas.sum((2, 3))


def _labelled(context: ClientContext) -> Iterator[tuple[View, Tensor]]:
    """The site's images in chunks, with label maps. In classification an image is one pixel."""
    classes, settings = context.step.classes, context.settings
    for chunk in context.view.chunks(at_once(CHUNK, settings.data.image_size)):
        if settings.task == "segmentation":
            yield chunk, label_maps_of(chunk, classes)
        else:
            yield chunk, torch.tensor([[[classes.index(e.classes[0])]] for e in chunk.examples])
