"""`fedcss export`: a folder for others, with no image, generator, identifier or local path.

A file, column or key goes into a bundle only if it is listed here.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError, RunError
from fedcss.data.source import source_of
from fedcss.experiment.finished.bundle_readme import left_out, readme
from fedcss.experiment.finished.redaction import Redaction, public_audit
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.finished.suppression import Suppression
from fedcss.experiment.running.stored_code import store_code
from fedcss.method.statistics.base import FrozenMethod
from fedcss.report.result import Result
from fedcss.report.traffic import ONLY_ONE_SITE, Traffic
from fedcss.report.writing import write_run_report
from fedcss.scenario.document import as_yaml
from fedcss.scenario.schema import Scenario
from fedcss.store.checksums import is_intact
from fedcss.store.files import write_csv, write_json, write_text
from fedcss.store.run_folder import IDENTITY, RunFolder
from fedcss.store.sums import SCORE_COLUMNS

TABLES = {
    "metrics": SCORE_COLUMNS,
    "confusion": ("step", "site", "part", "class", "predicted", "count"),
    "arrivals": ("step", "site", "class", "images"),
    "robustness": ("corruption", "severity", "metric", "value"),
    "messages": ("step", "round", "sender", "receiver", "kind", "fields", "bytes"),
    "absences": ("step", "round", "site", "reason"),
    "ledger": ("step", "round", "site", "epsilon"),
    "releases": ("step", "round", "sender", "kind", "sites", "noise", "counted"),
    "withheld": ("step", "round", "site", "part", "reason"),
}
WHOLE_TABLES = ("absences", "ledger", "releases")
"""These tell of no class and no patient."""
SUMMARY_KEYS = (
    *("format", "status", "task", "classes", "sites", "grouped", "pooled", "temperature"),
    *("scored", "external", "metrics", "methods"),
    *("privacy", "backend", "seconds", "versions", "hardware"),
)
"""The run's digests go in too, unless it has differential privacy."""
ORIGIN_KEYS = ("action", "steps", "kept_split")
"""What a bundle says of each run that its own was made from. It names no withdrawn site."""


def export(run: StoredRun, out: Path, *, onnx: bool) -> Path:
    """Write a bundle to a folder that is new or empty. If that fails, the folder is as it was."""
    with _filling(out) as staged:
        bundle = RunFolder(staged)
        _write_models(run, bundle)
        if onnx:
            from fedcss.experiment.finished.onnx import write_onnx

            for site, path in _models(run, bundle).items():
                write_onnx(run, site, path.with_suffix(".onnx"))
        _write_results(run, bundle)
    return out


@contextmanager
def _filling(out: Path) -> Iterator[Path]:
    """Yield a temporary folder, and move its content into `out`.

    `out` itself is never replaced: it may be the working folder, a link or a mount point.
    """
    target = Path(os.path.realpath(out))
    existed = os.path.lexists(target)
    try:
        if existed and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"--out {out}: exists and is not an empty folder")
        target.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}") from None
    moved = []
    with tempfile.TemporaryDirectory() as staged:
        try:
            yield Path(staged)
            if any(target.iterdir()):
                raise InputError(f"--out {out}: has been written to meanwhile; use another")
            # Without its summary, a folder that was cut short is not taken for a bundle.
            for path in sorted(Path(staged).iterdir(), key=lambda p: p.name == "summary.json"):
                moved.append(target / path.name)
                shutil.move(path, moved[-1])
        except BaseException as error:
            for path in filter(Path.exists, moved):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            if not (existed or any(target.iterdir())):
                target.rmdir()
            if isinstance(error, OSError):
                raise RunError(f"cannot write {out}: {error.strerror or error}") from None
            if isinstance(error, RunError):
                raise RunError(str(error).replace(staged, str(out))) from None
            raise


def _write_results(run: StoredRun, bundle: RunFolder) -> None:
    result, scenario = Result(run.folder.path), run.scenario
    suppression = Suppression(result, scenario.privacy.min_count)
    document = _write_scenario(run, bundle, suppression)
    keys = SUMMARY_KEYS if scenario.privacy.dp else (*SUMMARY_KEYS, *IDENTITY)
    origins = [{key: one[key] for key in ORIGIN_KEYS} for one in run.summary.get("origins", ())]
    bundle.write_summary(
        {key: run.summary[key] for key in keys if key in run.summary}
        | {"name": document["name"], "strategy": Path(run.summary["strategy"]).name}
        | suppression.final_scores()
        | ({"origins": origins} if origins else {})
    )
    tables = suppression.tables()
    tables["withheld"] = [r for r in Traffic(result).withholdings if r["reason"] == ONLY_ONE_SITE]
    for name, header in TABLES.items():
        if run.folder.table(name).is_file() and (name in tables or name in WHOLE_TABLES):
            rows = result.rows(name) if name in WHOLE_TABLES else tables[name]
            write_csv(bundle.table(name), header, (_cells(row, header) for row in rows))
    if audit := result.audit:
        write_json(bundle.audit, public_audit(audit, suppression.min_count), private=False)
    statistics = isinstance(scenario.strategy, FrozenMethod)
    text = readme(Result(bundle.path), suppression, statistics=statistics)
    write_text(bundle.path / "README.md", text, private=False)
    write_run_report(Result(bundle.path))


def _write_scenario(run: StoredRun, bundle: RunFolder, suppression: Suppression) -> dict[str, Any]:
    """With the files that it names. Its description opens the report, and says what is missing."""
    scenario, names = run.scenario, {*run.summary["classes"], *run.summary.get("sites", ())}
    document = Redaction(suppression.identifiers(), names).scenario(scenario)
    document["description"] = " ".join(left_out(suppression))
    store_code(scenario, document, bundle)
    frozen = isinstance(scenario.strategy, FrozenMethod) and not source_of(scenario).embedded
    if frozen and scenario.model.pretrained:
        _write_extractor(scenario, extractor := bundle.path / "backbone.safetensors")
        document["model"] |= {"backbone": extractor.name, "architecture": scenario.model.timm_name}
    write_text(bundle.scenario, as_yaml(document), private=False)
    return document


def _write_extractor(scenario: Scenario, path: Path) -> None:
    """A model of statistics needs it. A user's checkpoint may hold more than weights, and paths."""
    from fedcss.models.backbones import create_backbone, weights_file
    from fedcss.store.arrays import save_arrays

    if scenario.model.file:
        network = create_backbone(scenario.model, scenario.data.image_size, load=True)
        save_arrays(path, network.state_dict(), private=False)
    else:
        shutil.copyfile(str(weights_file(scenario.model)), path)


def _models(run: StoredRun, bundle: RunFolder) -> dict[str | None, Path]:
    """The bundle's file for each site's own model, or under None for the one shared model."""
    if run.folder.model.is_file() or not run.summary.get("sites"):
        return {None: bundle.model}
    return {site: bundle.own_model(site) for site in run.summary["sites"]}


def _write_models(run: StoredRun, bundle: RunFolder) -> None:
    for site, copy in _models(run, bundle).items():
        source = run.model_file(site)
        if not (source.is_file() and is_intact(source)):
            raise InputError(f"{source}: missing or damaged")
        if (run.summary["task"], run.summary["strategy"]) == ("segmentation", "ridge"):
            _copy_without_frames(source, copy)
        else:
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(source, copy)


def _copy_without_frames(source: Path, copy: Path) -> None:
    """All frames, less those of the released classes, would count a withheld class's."""
    from fedcss.store.arrays import load_arrays, save_arrays

    arrays = load_arrays(source)
    save_arrays(copy, {n: a for n, a in arrays.items() if not n.endswith("/frames")}, private=False)


def _cells(row: Mapping[str, str], header: Sequence[str]) -> list[str | float]:
    """Scores become numbers again, or a negative one would be written as text.

    A run of an early version has no intervals, so their columns stay blank.
    """
    return [float(row[key]) if key == "value" else row.get(key, "") for key in header]
