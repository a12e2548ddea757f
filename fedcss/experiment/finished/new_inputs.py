"""The images or embeddings that a user asks `predict` about, read as the run's own data were."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.data.images import Range, deep_images, images_below
from fedcss.data.manifest import ROW, Manifest, load_matrix
from fedcss.data.source import Item, Source, source_of
from fedcss.data.unlabelled import view_of_images
from fedcss.data.view import Example, View
from fedcss.experiment.finished.stored import StoredRun
from fedcss.method.statistics.base import WHITENING
from fedcss.scenario.options import unknown
from fedcss.store.arrays import load_arrays


def input_views(
    run: StoredRun,
    site: str | None,
    inputs: Sequence[Path],
    passed_over: set[Path],
    pixel_range: Range | None,
) -> list[View]:
    """One view of all the images, or one for each file of embeddings.

    The files in `passed_over` are not taken from a folder.
    """
    data = _data(run, site)
    if not inputs:
        raise InputError("name at least one file or folder to predict")
    if missing := [f"{path}: there is no such file" for path in inputs if not path.exists()]:
        raise InputError(*missing)
    files: dict[Path, Path] = {}
    for path in inputs:
        found = [path]
        if path.is_dir() and not data.embedded:
            found = [one for one in images_below(path) if one.resolve() not in passed_over]
        if not found:
            raise InputError(f"{path} holds no image")
        files |= {absolute(one): one for one in found}
    if data.embedded:
        if pixel_range:
            raise InputError("--pixel-range: a run on embeddings reads no pixels")
        return [_embeddings(path, run) for path in files.values()]
    if not (site or pixel_range):
        _refuse_ambiguous_range(run, list(map(str, files.values())))
    view = view_of_images(list(files.values()), data, pixel_range=pixel_range)
    return [replace(view, passing=True)]


def absolute(path: Path) -> Path:
    """The one spelling of a file's place. A link to an image keeps its own name."""
    return path.parent.resolve() / path.name


def _data(run: StoredRun, site: str | None) -> Source:
    """The data whose keys say how images are read: the site's own, or else the scenario's."""
    scenario, sites = run.scenario, run.summary.get("sites") or []
    if site and sites and site not in {*sites, *scenario.own_data}:
        raise InputError(f"--site: {unknown('site', site, sites)}")
    own = scenario.own_data.get(site or "")
    return own if isinstance(own, Source) else source_of(scenario)


def _refuse_ambiguous_range(run: StoredRun, files: Sequence[str]) -> None:
    """The range matters only for images of more than 8 bits."""
    sources = (run.scenario.data, *run.scenario.own_data.values())
    if len({getattr(data, "pixel_range", None) for data in sources}) > 1:
        for file, _ in deep_images(files):
            raise InputError(
                f"{file}: has more than 8 bits, and the run's sites differ in data.pixel_range; "
                "say whose applies with --site, or give --pixel-range"
            )


def check_width(run: StoredRun, features: int, name: str) -> None:
    """Refuse embeddings of another length than the run's."""
    if (width := _width(run)) and features != width:
        raise InputError(f"{name}: has {features} features in a row, and the model takes {width}")


def _width(run: StoredRun) -> int | None:
    """The number of features that a model of embeddings takes, if its arrays show that."""
    model = load_arrays(run.folder.model)
    if (mean := model.get(f"{WHITENING}mean")) is not None:
        return mean.shape[-1]
    return next((a.shape[-1] for n, a in model.items() if n.endswith(("/sums", "/means"))), None)


def _embeddings(path: Path, run: StoredRun) -> View:
    rows, features = load_matrix(path).shape
    check_width(run, features, str(path))
    items = [Item(f"{path}[{row}]", "", (), columns={ROW: str(row)}) for row in range(rows)]
    source = Manifest(format="manifest", manifest=path, embeddings=path)
    return View("", source, tuple(Example(item, ()) for item in items), (), passing=True)
