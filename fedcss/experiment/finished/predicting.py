"""`fedcss predict`: masks or calibrated probabilities for new images."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fedcss.core.errors import InputError
from fedcss.data.folders import Folders
from fedcss.data.images import images_below, open_picture
from fedcss.data.manifest import ROW, Manifest, load_matrix
from fedcss.data.source import Item, Source, source_of
from fedcss.data.view import Example, View
from fedcss.engine.scoring import top_classes
from fedcss.experiment.finished.pictures import palette
from fedcss.experiment.finished.stored import StoredRun
from fedcss.learning.device import single_precision
from fedcss.store.files import atomic, read_csv, write_csv

TABLE, LEGEND = "predictions.csv", "classes.csv"
CHUNK = 64


def predict(run: StoredRun, inputs: Sequence[Path], out: Path, site: str | None) -> Path:
    """Returns the table that lists the results."""
    embedded, size = source_of(run.scenario).embedded, run.scenario.data.image_size
    views = [_embeddings(path) for path in inputs] if embedded else [_images(inputs, size)]
    segmenting = run.scenario.task == "segmentation"
    items = [example.item for view in views for example in view.examples]
    masks = _mask_names(items) if segmenting else []
    _refuse_to_overwrite(out, [LEGEND, *masks] if segmenting else [])
    with single_precision():
        predictor = run.predictor(site)
        scores = (
            one
            for view in views
            for chunk in view.chunks(CHUNK)
            for some in predictor.scores(chunk)
            for one in some
        )
        if segmenting:
            _write_masks(run, items, masks, scores, out)
        else:
            _write_probabilities(run, items, scores, out)
    return out / TABLE


def probabilities(scores: Tensor, run: StoredRun) -> Tensor:
    """At the temperature that suited the validation images best."""
    return (scores / run.summary.get("temperature", 1.0)).softmax(-1)


def _write_probabilities(
    run: StoredRun, items: Sequence[Item], scores: Iterator[Tensor], out: Path
) -> None:
    classes, rows = run.summary["classes"], []
    for item, one in zip(items, scores, strict=True):
        best = int(top_classes(one[None]))
        rows.append(
            [
                item.id,
                classes[best] if best >= 0 else "",
                *probabilities(one, run).nan_to_num().tolist(),
            ]
        )
    write_csv(out / TABLE, ["image", "prediction", *(f"p({name})" for name in classes)], rows)


def _write_masks(
    run: StoredRun, items: Sequence[Item], names: Sequence[str], scores: Iterator[Tensor], out: Path
) -> None:
    """Palette PNGs of each image's size. The table is first, as it says which files are ours."""
    classes = run.summary["classes"]
    write_csv(
        out / TABLE,
        ["image", "mask"],
        ([item.id, name] for item, name in zip(items, names, strict=True)),
    )
    colours = palette(len(classes))
    write_csv(
        out / LEGEND,
        ["value", "class", "colour"],
        ([at, c, f"#{colours[at].tobytes().hex()}"] for at, c in enumerate(classes)),
    )
    for item, name, one in zip(items, names, scores, strict=True):
        width, height = open_picture(item.files[0]).size
        enlarged = F.interpolate(one[None].clamp_min(-1e9), (height, width), mode="bilinear")
        mask = Image.fromarray(top_classes(enlarged)[0].byte().numpy())
        mask.putpalette(colours.tobytes())
        with atomic(out / name, private=False) as partial:
            mask.save(partial, "PNG", bits=8)


def _images(inputs: Sequence[Path], size: int) -> View:
    paths = [one for path in inputs for one in (images_below(path) if path.is_dir() else [path])]
    if not paths:
        raise InputError(f"{inputs[0]} holds no image")
    if missing := [f"{path}: there is no such file" for path in paths if not path.is_file()]:
        raise InputError(*missing)
    items = [Item(str(path), "", (), (str(path),)) for path in dict.fromkeys(paths)]
    return _view(Folders(format="folders", image_size=size), items)


def _embeddings(path: Path) -> View:
    source = Manifest(format="manifest", manifest=path, embeddings=path)
    rows = map(str, range(len(load_matrix(path))))
    return _view(source, [Item(f"{path}[{row}]", "", (), columns={ROW: row}) for row in rows])


def _view(source: Source, items: Sequence[Item]) -> View:
    return View("", source, tuple(Example(item, ()) for item in items), (), passing=True)


def _mask_names(items: Sequence[Item]) -> list[str]:
    """Named after the images, in their subfolders, with the suffix too where stems would clash."""
    paths = [Path(os.path.abspath(item.id)) for item in items]  # noqa: PTH100
    common = os.path.commonpath([path.parent for path in paths])
    relative = [path.relative_to(common) for path in paths]
    clashes = Counter(path.with_suffix("") for path in relative)
    return [
        f"{path.with_suffix('') if clashes[path.with_suffix('')] == 1 else path}.png"
        for path in relative
    ]


def _refuse_to_overwrite(out: Path, names: Sequence[str]) -> None:
    """Only what an earlier prediction wrote may be replaced."""
    if out.is_file():
        raise InputError(f"--out {out}: is a file, not a folder")
    ours = set()
    if (table := out / TABLE).is_file() and table.read_bytes().startswith(
        (b"image,mask\n", b"image,prediction,p(")
    ):
        ours = {TABLE, LEGEND, *(row.get("mask") for row in read_csv(table))}
    if taken := [name for name in (TABLE, *names) if (out / name).exists() and name not in ours]:
        raise InputError(f"{out / taken[0]}: would be overwritten; use another --out")
