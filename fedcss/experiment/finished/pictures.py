"""Pictures of patient data, made only on request and only for their owner's eyes."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedcss.core.labels import BACKGROUND
from fedcss.data.view import Example, View, scoring_view
from fedcss.engine.plan import Plan
from fedcss.experiment.finished.sheets import Tile, write_sheet
from fedcss.report.blocks import Block, Page, Picture, Section, Table
from fedcss.report.cells import Cell
from fedcss.store.files import file_name

if TYPE_CHECKING:
    from fedcss.experiment.finished.stored import StoredRun

PER_CLASS, MOST_SAMPLES = 6, 12
"""How many images of each class a sheet shows, and how many samples of one site and step."""
LEAD = "This page shows patients' images. Keep it in private/, and do not pass it on."
REPLAY = (
    "Each row shows a source, its true mask with every class known by then, a sample made from "
    "it, and the label that the model gave the sample. Later steps learn from the last two alone, "
    "so a wrong label here is taught as the truth."
)


def write_overlays(plan: Plan, out: Path) -> list[Path]:
    """Draw for each site a sheet of training images of every class, with their labels as read."""
    classes, paths = plan.steps[-1].classes, []
    for client_index, (site, held) in enumerate(plan.client_data.items()):
        everything = View(
            site, plan.source, tuple(Example(i, classes) for i in held.items["train"]), classes
        )
        if not (view := _some_of_each_class(everything)):
            continue
        segmenting = plan.scenario.task == "segmentation"
        maps = view.label_maps(classes) if segmenting else [None] * len(view)
        captions = [f"{', '.join(one.classes)}: {Path(one.item.id).name}" for one in view.examples]
        paths.append(
            out / file_name(plan.scenario.name) / f"{client_index}-{file_name(site)[:60]}.png"
        )
        write_sheet(paths[-1], list(map(Tile, view.images(), maps, captions)), classes)
    return paths


def write_run_pictures(run: "StoredRun") -> Path:
    """Draw each site's replay and some of its predictions, and return the page that shows them."""
    from fedcss.report.page import write_page

    plan, out = run.plan(), run.folder.private / "pictures"
    sections = [
        Section("Replay", list(_replay(run, plan, out))),
        Section("Predictions", list(_predictions(run, plan, out))),
    ]
    title = f"Pictures: {plan.scenario.name}"
    page = Page(title, LEAD, [section for section in sections if section.blocks])
    return write_page(page, out / "index.html", with_files=False, private=True)


def _predictions(run: "StoredRun", plan: Plan, out: Path) -> Iterator[Picture]:
    import torch

    from fedcss.engine.scoring import top_classes

    classes = plan.steps[-1].classes
    for site in plan.scored:
        held = {**plan.client_data, **plan.scored_only}[site]
        if not (view := _some_of_each_class(scoring_view(plan.source, held, "test", classes))):
            continue
        predictor = run.predictor(plan.lender(plan.steps[-1]) if site in plan.external else site)
        guesses = torch.cat([top_classes(scores) for scores in predictor.scores(view)]).numpy()
        tiles: list[Tile] = []
        if plan.scenario.task == "segmentation":
            for image, truth, guess in zip(
                view.images(), view.label_maps(classes), guesses.clip(0), strict=True
            ):
                tiles += Tile(image, truth, "true mask"), Tile(image, guess, "prediction")
        else:
            for image, one, guess in zip(view.images(), view.examples, guesses, strict=True):
                caption = f"{one.classes[0]}, taken for {(*classes, 'none')[guess]}"
                tiles.append(Tile(image, None, caption))
        path = out / f"{run.folder.site(plan.clients.index(site), site).name}-predictions.png"
        write_sheet(path, tiles, classes)
        yield Picture(f"Test images of {site}, after the last step", path)


def _replay(run: "StoredRun", plan: Plan, out: Path) -> Iterator[Block]:
    from fedcss.replay.buffer import RECORD, SAMPLES, read_record
    from fedcss.store.arrays import load_arrays

    pictures, rows = [], list[list[Cell]]()
    lesions = [name for name in plan.steps[-1].classes if name != BACKGROUND]
    for client_index, (site, held) in enumerate(plan.client_data.items()):
        folder = run.folder.site(client_index, site)
        items = {item.id: item for item in held.items["train"]}
        for step in plan.steps:
            if not (kept := folder / "shelf" / SAMPLES.format(step.index)).is_file():
                continue
            record = read_record(kept.with_name(RECORD.format(step.index)))
            examples = tuple(Example(items[name], step.classes) for name in record["sources"])
            sources = View(site, plan.source, examples, step.classes)
            samples = {name: array.numpy() for name, array in load_arrays(kept).items()}
            path = out / f"{folder.name}-replay-{step.index}.png"
            tiles = _beside_their_sources(sources, samples, record["source_of_sample"])
            write_sheet(path, list(tiles), step.classes, across=4)
            pictures.append(Picture(f"Made at {site} as step {step.index} ended", path))
            shares = [record["pixel_shares"].get(name) for name in lesions]
            percents = [s if s is None else 100 * s for s in (*shares, record["ignored_share"])]
            rows.append([site, step.index, len(sources), len(samples["images"]), *percents])
    if rows:
        header = ["site", "step", "sources", "samples", *lesions, "ignored"]
        groups = [""] * 4 + ["per cent of the samples' pixels"] * (len(lesions) + 1)
        yield from (REPLAY, Table("replay", "What was kept", header, rows, groups=groups))
        yield from pictures


def _beside_their_sources(
    sources: View, samples: dict[str, Any], source_of_sample: Sequence[int]
) -> Iterator[Tile]:
    """Yield four tiles for each sample. Every source has its turn before any has a second."""
    by_source = (
        [at for at, source in enumerate(source_of_sample) if source == one]
        for one in range(len(sources))
    )
    in_turn = [at for turn in zip_longest(*by_source) for at in turn if at is not None]
    chosen = sorted(in_turn[:MOST_SAMPLES], key=source_of_sample.__getitem__)
    shown = sources.take([source_of_sample[at] for at in chosen])
    masks = shown.label_maps(shown.labelled)
    for at, example, image, mask in zip(chosen, shown.examples, shown.images(), masks, strict=True):
        yield Tile(image, None, f"source: {Path(example.item.id).name}")
        yield Tile(image, mask, "true mask")
        yield Tile(samples["images"][at], None, "sample")
        yield Tile(samples["images"][at], samples["labels"][at], "label")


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
