"""`fedcss evaluate`: the scores of a finished run's model on new labelled data."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.labels import NEW
from fedcss.data.renaming import Renaming, checked
from fedcss.data.source import Item, readable_digest
from fedcss.data.view import Example, View
from fedcss.engine.events import Note, Notify, Outcome, Progress
from fedcss.engine.plan import source_for
from fedcss.engine.results import CONFUSION_COLUMNS, confusion_cells
from fedcss.engine.scoring import Scorer
from fedcss.experiment.finished.new_inputs import check_width
from fedcss.experiment.finished.new_labels import LabelledData, labelled_data
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.finished.unlearnt import remarks_on_unlearnt
from fedcss.experiment.planning.data_catalog import DataCatalog
from fedcss.experiment.planning.overlap import Collection, Overlap, overlaps
from fedcss.experiment.planning.plans import Reference
from fedcss.experiment.planning.sources import sources_of
from fedcss.experiment.running.client_config import read_client_configs
from fedcss.metrics.sums import CONFUSION, Sums
from fedcss.metrics.table import final_scores, score_table
from fedcss.report.evaluation import SUMMARY, EvaluationResult
from fedcss.report.result import Result
from fedcss.scenario.timeline import Step
from fedcss.store.files import file_name, write_csv, write_json
from fedcss.store.run_folder import RunFolder
from fedcss.store.sums import write_scores

NOT_CHECKED = "whether the model was trained on these images could not be checked"


def evaluate(
    run: StoredRun,
    data: Reference,
    out: Path | None,
    site: str | None,
    rename: Renaming,
    notify: Notify,
) -> EvaluationResult:
    """Score a run or a bundle, and write the tables to `out`. The run's folder is only read."""
    name, model = run.summary["name"], run.model_file(site)
    if site and model == run.folder.model:
        raise InputError(f"--site: {run.folder.path} has one model for all sites")
    if out:
        _check_folder(out, run, data)
    notify(Progress(name, 0, 1, "reading the data"))
    catalog = DataCatalog()
    new = labelled_data(data, run, checked(rename), catalog)
    _check_kind(run, new)
    stem = "-".join(filter(None, (run.folder.path.resolve().name, site, "on", new.name)))
    _check_folder(out := out or Path(file_name(stem)), run, data)

    classes = tuple(run.summary["classes"])
    scorer = Scorer(run.scenario, run.predictor(site), classes)
    probe = next(scorer.predictor.scores(_view(new, new.images.items[:1], classes)))[0]
    seen, findings = _trained_on(run, new, catalog)
    remarks = [*new.remarks, *remarks_on_unlearnt(run, site, probe), *findings]
    for remark in remarks:
        notify(Note(name, remark))

    folder, sums = RunFolder(out), dict[str, Sums]()
    about = ("name", "task", "classes", "metrics")
    summary: dict[str, object] = {key: run.summary[key] for key in about if key in run.summary}
    summary |= {
        "site": site,
        "model_digest": readable_digest(str(model)),
        "data": new.name,
        "sites": list(new.sites),
        "renamed": new.renamed,
        "images": len(new.images.items),
        "trained_on": None if seen is None else len(seen),
    }
    _begin(folder, summary)
    if seen:
        rows = ((one.item.id, one.relation, one.twin.id) for one in seen)
        header = ("image", "is", "training image")
        write_csv(folder.private / "trained_on.csv", header, rows, private=True)
    for at, (place, items) in enumerate(new.sites.items()):
        notify(Progress(name, at, len(new.sites), f"scoring {len(items)} images of {place}"))
        table = folder.private / f"{at}-{file_name(place)[:40]}.csv"
        sums[place] = scorer.score(_view(new, items, classes), table)
    final = _write_tables(folder, run, sums)
    write_json(out / SUMMARY, summary | {"status": "complete", "final": final}, private=False)
    notify(Outcome(name))
    return EvaluationResult(out, tuple(remarks))


def _view(new: LabelledData, items: Sequence[Item], classes: tuple[str, ...]) -> View:
    examples = tuple(Example(item, classes) for item in items)
    return View(new.name, new.images.source, examples, classes, passing=True)


def _check_folder(out: Path, run: StoredRun, data: Reference) -> None:
    for folder, whose in ((run.folder.path, "run's"), (data, "data's")):
        if isinstance(folder, Path) and out.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{out}: lies in the {whose} folder; use another --out")
    with suppress(OSError, ValueError, TypeError):
        if "model_digest" in EvaluationResult(out).summary:
            return
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise InputError(f"{out}: exists, and holds no evaluation; use another --out")


def _check_kind(run: StoredRun, new: LabelledData) -> None:
    source = new.images.source
    if source.embedded != source_for(run.scenario).embedded:
        ours, theirs = ("embeddings", "images") if source.embedded else ("images", "embeddings")
        raise InputError(f"{new.name}: holds {ours}, but the run's model takes {theirs}")
    if source.embedded:
        check_width(run, source.vectors(new.images.items[:1]).shape[1], new.name)


def _begin(folder: RunFolder, summary: Mapping[str, object]) -> None:
    """Claim the folder, and leave nothing of an earlier evaluation beside the new one."""
    write_json(folder.path / SUMMARY, {"status": "incomplete", **summary}, private=False)
    shutil.rmtree(folder.private, ignore_errors=True)
    for table in ("metrics", "confusion"):
        folder.table(table).unlink(missing_ok=True)


def _write_tables(folder: RunFolder, run: StoredRun, sums: Mapping[str, Sums]) -> dict[str, float]:
    """Return the scores of all sites and classes. The step is the run's last."""
    scenario = run.scenario
    step = Step(Result(run.folder.path).steps[-1], (), tuple(run.summary["classes"]))
    table = score_table(
        scenario.task,
        [step],
        list(sums),
        lambda _, at: {"test": sums[at]},
        scenario.evaluation.groups,
    )
    scores = [one for one in table if one.label != NEW and one.metric != "average_incremental"]
    write_scores(folder.table("metrics"), scores)
    cells = (
        cell
        for at in sums
        for cell in confusion_cells(step, at, "test", sums[at][CONFUSION].tolist())
    )
    write_csv(folder.table("confusion"), CONFUSION_COLUMNS, cells)
    return final_scores(scores, step.index)["final"]


def _trained_on(
    run: StoredRun, new: LabelledData, catalog: DataCatalog
) -> tuple[list[Overlap] | None, list[str]]:
    """The new images that the run has seen, or None if that cannot be told, and what to say."""
    trained = {
        name
        for config in read_client_configs(run.folder)
        for delivery in config.holdings.deliveries
        for name in delivery.items
    }
    if not trained:
        return None, [f"{NOT_CHECKED}, as this folder has no private/ that lists its own"]
    scenario, surveys = run.scenario, {}
    members = {name: site for name, site in scenario.named_sites.items() if not site.external}
    for origin, source in sources_of(scenario, members).items():
        with suppress(InputError):
            surveys[origin] = catalog.survey(scenario.task, origin, source)
    items = [item for one in surveys.values() for item in one.items if item.id in trained]
    seen = overlaps(new.images, Collection(items, source_for(scenario), surveys), scenario.task)
    remarks = []
    if seen:
        remarks.append(
            f"the model was trained on {len(seen)} of these {len(new.images.items)} images, or on "
            f"their near-duplicates or patients, which flatters the scores; for example, {seen[0]}"
        )
    if missing := len(trained) - len(items):
        cause = f"{missing} of its {len(trained)} training images cannot be read where they were"
        remarks.append(f"{NOT_CHECKED} in full, as {cause}")
    return (seen if seen or not missing else None), remarks
