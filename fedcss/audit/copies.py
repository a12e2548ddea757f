"""How closely generators and their samples copy their sources, beside other patients' images."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor

from fedcss.audit.case import Case, lot
from fedcss.models.inputs import images_of
from fedcss.replay.buffer import GENERATORS, RECORD, SAMPLES, read_record
from fedcss.store.arrays import load_arrays

Measure = Callable[[Tensor, Tensor], float]
"""A function that compares a picture with its source, both (3, height, width) from 0 to 1."""

SIDE, PATCH, GALLERY, CONTROLS = 64, 7, 200, 3
FLAT = 0.02
"""Patches with less spread, such as a frame's black border, are alike in all patients."""
CONTROL = "other patients"


class Pair(NamedTuple):
    """A picture beside the source that it may copy. `kind` is its row in the audit's table."""

    kind: str
    picture: Tensor
    source: Tensor
    rivals: Tensor
    """Thumbnails of other patients' images at the site."""


def copying(case: Case, extra: Mapping[str, Measure]) -> list[dict[str, Any]]:
    """A row each for the generators' reconstructions, the samples, and the control."""
    values: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    measures = {"psnr": psnr, "ssim": ssim, **extra}
    for pair in (pair for site in case.client_data for pair in _pairs(case, site)):
        found = values[pair.kind]
        for name, measure in measures.items():
            found[name].append(measure(pair.picture, pair.source))
        found["patch_distances"].append(patch_distances(pair.picture, pair.source))
        gallery = torch.cat([_thumbnails(pair.source[None]), pair.rivals])
        nearest = (gallery - _thumbnails(pair.picture[None])).flatten(1).norm(dim=1).argmin()
        found["source_retrieved"].append(float(nearest == 0))
    distances = {kind: torch.cat(found.pop("patch_distances")) for kind, found in values.items()}
    close = np.quantile(distances[CONTROL], 0.01) if len(distances.get(CONTROL, ())) else None
    rows = []
    for kind, found in values.items():
        copied = (
            (distances[kind] < close).float().mean().item()
            if close and len(distances[kind])
            else None
        )
        means = {name: float(np.mean(one)) for name, one in found.items()}
        rows.append(
            {"kind": kind, "pictures": len(found["psnr"]), **means, "patches_copied": copied}
        )
    return rows


def psnr(picture: Tensor, source: Tensor) -> float:
    """Return the PSNR in dB, up to 60, of the picture or its mirror image, whichever is higher."""
    with np.errstate(divide="ignore"):
        ratios = (
            peak_signal_noise_ratio(source.numpy(), p.numpy(), data_range=1)
            for p in _mirrored(picture)
        )
        return float(min(60, max(ratios)))


def ssim(picture: Tensor, source: Tensor) -> float:
    options: dict[str, Any] = {"channel_axis": 0, "data_range": 1}
    return float(
        max(structural_similarity(source.numpy(), p.numpy(), **options) for p in _mirrored(picture))
    )


def patch_distances(picture: Tensor, source: Tensor) -> Tensor:
    """Return the distance from each textured patch of the picture to the source's nearest."""
    ours, theirs = (
        F.unfold(_thumbnails(one[None]), PATCH, stride=s)[0].T
        for one, s in ((picture, 3), (source, 1))
    )
    textured = ours[ours.view(len(ours), 3, -1).std(2).mean(1) > FLAT]
    return torch.cdist(textured, theirs).amin(1)


def _pairs(case: Case, site: str) -> Iterator[Pair]:
    storage = case.storage(site)
    training = {item.id: item for item in case.client_data[site].items["train"]}
    gallery = sorted(training.values(), key=lambda item: lot(item.id, "gallery", 2**30))[:GALLERY]
    for step in (step for step in case.steps if (storage / SAMPLES.format(step.index)).is_file()):
        record = read_record(storage / RECORD.format(step.index))
        items = [training[name] for name in record["sources"]]
        sources, everyone = (
            images_of(case.view(site, some, step)) / 255 for some in (items, gallery)
        )
        samples = load_arrays(storage / SAMPLES.format(step.index))["images"] / 255
        thumbnails, made = (
            _thumbnails(everyone),
            _reconstructions(storage / GENERATORS.format(step.index)),
        )
        origins = (
            record.get("source_of_sample")
            or torch.cdist(samples.flatten(1), sources.flatten(1)).argmin(1).tolist()
        )
        for number, (item, source) in enumerate(zip(items, sources, strict=True)):
            others = [at for at, other in enumerate(gallery) if other.group != item.group]
            controls = sorted(
                others, key=lambda at: lot(item.id + gallery[at].id, "control", 2**30)
            )[:CONTROLS]
            rivals = thumbnails[[at for at in others if at not in controls]]
            pictures = {
                "generators": [
                    F.interpolate(one[number, None], source.shape[1:], mode="bicubic")[0].clamp(
                        0, 1
                    )
                    for one in made
                ],
                "samples": [
                    sample
                    for sample, origin in zip(samples, origins, strict=True)
                    if origin == number
                ],
                CONTROL: list(everyone[controls]),
            }
            yield from (
                Pair(kind, one, source, rivals) for kind, some in pictures.items() for one in some
            )


def _reconstructions(path: Path) -> list[Tensor]:
    """What a bank of SinGANs draws from the noise that it stores. Other generators store none."""
    made = [array for name, array in load_arrays(path).items() if name.endswith(".reconstruction")]
    return [(finest.float() + 1) / 2 for finest in sorted(made, key=torch.numel)[-1:]]


def _thumbnails(pictures: Tensor) -> Tensor:
    return F.interpolate(pictures, (SIDE, SIDE), mode="area")


def _mirrored(picture: Tensor) -> tuple[Tensor, Tensor]:
    return picture, picture.flip(2)
