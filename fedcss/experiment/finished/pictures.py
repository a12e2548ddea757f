"""Pictures of patient data, made only on request and only for their owner's eyes."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fedcss.core.labels import IGNORE
from fedcss.data.view import Example, View, scoring_view
from fedcss.engine.plan import Plan
from fedcss.store.files import atomic, file_name

if TYPE_CHECKING:
    from fedcss.experiment.finished.stored import StoredRun

Bytes = NDArray[np.uint8]

PER_CLASS, ACROSS, SIDE, CAPTION = 6, 6, 192, 16
HUES = ("00c8ff", "ffe100", "00e676", "ff4dd2", "2962ff", "ffffff", "7c4dff", "00897b", "ff9100")


def palette(classes: int) -> Bytes:
    """(classes, 3): black, and then colours that tissue does not have."""
    colours = [bytes.fromhex(hue) for hue in ("000000", *HUES)]
    more = np.random.default_rng(0).integers(40, 256, (256, 3))
    return np.concatenate([[list(colour) for colour in colours], more])[:classes].astype(np.uint8)


def write_overlays(plan: Plan, out: Path) -> list[Path]:
    """For each site a sheet of training images of every class, with their labels as read."""
    classes, paths = plan.steps[-1].classes, []
    for client_index, (site, held) in enumerate(plan.holdings.items()):
        everything = View(
            site, plan.source, tuple(Example(i, classes) for i in held.items["train"]), classes
        )
        if not (view := _some_of_each_class(everything)):
            continue
        maps = view.label_maps(classes) if plan.scenario.task == "segmentation" else None
        captions = [f"{', '.join(one.classes)}: {Path(one.item.id).name}" for one in view.examples]
        paths.append(
            out / file_name(plan.scenario.name) / f"{client_index}-{file_name(site)[:60]}.png"
        )
        _write_sheet(paths[-1], view.images(), maps, captions, classes)
    return paths


def write_run_pictures(run: "StoredRun") -> Path:
    """For each site: truth beside prediction on some test images, and its labelled replay."""
    import torch

    from fedcss.engine.scoring import top_classes
    from fedcss.replay.buffer import SAMPLES
    from fedcss.store.arrays import load_arrays

    plan, out = run.plan(), run.folder.private / "pictures"
    classes = plan.steps[-1].classes
    for client_index, (site, held) in enumerate(plan.holdings.items()):
        folder = run.folder.site(client_index, site)
        view = _some_of_each_class(scoring_view(plan.source, held, "test", classes))
        if view and not plan.source.embedded:
            guesses = torch.cat([top_classes(s) for s in run.predictor(site).scores(view)]).numpy()
            path, images = out / f"{folder.name}-predictions.png", view.images()
            if plan.scenario.task == "segmentation":
                maps = np.stack([view.label_maps(classes), guesses.clip(0)], 1).reshape(
                    -1, *guesses.shape[1:]
                )
                _write_sheet(
                    path, images.repeat(2, 0), maps, ["truth", "prediction"] * len(view), classes
                )
            else:
                pairs = zip(view.examples, guesses, strict=True)
                _write_sheet(
                    path,
                    images,
                    None,
                    [
                        f"{one.classes[0]}, taken for {(*classes, 'none')[guess]}"
                        for one, guess in pairs
                    ],
                    classes,
                )
        for step in plan.steps:
            if (kept := folder / "shelf" / SAMPLES.format(step.index)).is_file():
                replay = {name: array[:60].numpy() for name, array in load_arrays(kept).items()}
                path = out / f"{folder.name}-replay-{step.index}.png"
                _write_sheet(
                    path, replay["images"], replay["labels"], [""] * len(replay["images"]), classes
                )
    return out


def _some_of_each_class(view: View) -> View:
    chosen = {
        one.item.id: one
        for name in view.labelled
        for one in view.showing(name).examples[:PER_CLASS]
    }
    return View(
        view.site,
        view.source,
        () if view.source.embedded else tuple(chosen.values()),
        view.labelled,
    )


def _write_sheet(
    path: Path, images: Bytes, maps: Bytes | None, captions: Sequence[str], classes: Sequence[str]
) -> None:
    """Lesions are outlined and tinted in their class's colour, and ignored pixels darkened."""
    colours, rows = palette(256), -(-len(images) // ACROSS)
    sheet = Image.new("RGB", (ACROSS * SIDE, CAPTION + rows * (SIDE + CAPTION)), "#202020")
    draw, left = ImageDraw.Draw(sheet), 4.0
    for at, name in enumerate(classes[1:] if maps is not None else (), 1):
        draw.text((left, 2), name, tuple(colours[at].tolist()))
        left += draw.textlength(" ".join(name.split())) + 16
    for at, (image, caption) in enumerate(zip(images, captions, strict=True)):
        pixels = np.array(Image.fromarray(image.transpose(1, 2, 0)).resize((SIDE, SIDE)), float)
        if maps is not None:
            labels = np.array(
                Image.fromarray(maps[at].astype(np.uint8)).resize(
                    (SIDE, SIDE), Image.Resampling.NEAREST
                )
            )
            edges = np.any(
                [labels != np.roll(labels, s, axis) for s in (-1, 1) for axis in (0, 1)], 0
            )
            opacity = np.where(labels == IGNORE, 0, (labels > 0) * np.where(edges, 1, 0.25))[
                ..., None
            ]
            pixels = (pixels + opacity * (colours[labels] - pixels)) * np.where(
                labels == IGNORE, 0.5, 1
            )[..., None]
        corner = at % ACROSS * SIDE, CAPTION + at // ACROSS * (SIDE + CAPTION)
        sheet.paste(Image.fromarray(pixels.astype(np.uint8)), corner)
        draw.text((corner[0] + 4, corner[1] + SIDE + 2), caption[:34], "white")
    with atomic(path) as partial:
        sheet.save(partial, "PNG")
