"""`fedcss export`: a folder for others, with no image, generator, identifier or local path."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from fedcss.core.errors import InputError
from fedcss.data.source import source_of
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.finished.suppression import suppressed_tables
from fedcss.method.statistics.base import FrozenMethod
from fedcss.report.result import Result
from fedcss.report.statement import protections
from fedcss.report.writing import write_run_report
from fedcss.store.files import write_csv, write_text
from fedcss.store.run_folder import RunFolder

AS_THEY_ARE = ("messages.csv", "absences.csv", "ledger.csv", "robustness.csv", "audit.json")
HARMLESS_COLUMNS = ("site", "source", "dataset", "center", "year")
"""A `select` on any other column may list patients."""

README = """\
# A model from fedcss

`report.html` has its scores, and `statement.html` what left each site. `fedcss predict` and
`fedcss report` work on this folder. It holds no image, generator or identifier of a patient, and no
score or count of a class with fewer than {min_count} groups at a site.

## What the model still reveals

{model}

{protections}
"""
WEIGHTS = (
    "Its weights were trained on patients' images. "
    "Someone who has an image can test whether it was used."
)
STATISTICS = (
    "It holds statistics of each class's features, with their counts. Someone who has an image can "
    "test whether it was used, above all in a small class or where it has products of features."
)
TELLING_KEYS = {"select", "root", "manifest", "masks", "embeddings", "file", "backbone"}


def export(run: StoredRun, out: Path, *, onnx: bool) -> Path:
    """The folder appears whole or not at all."""
    if out.is_file() or any(out.glob("*")):
        raise InputError(f"--out {out}: exists and is not an empty folder")
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out.absolute().parent) as scratch:
        bundle = RunFolder(Path(scratch, "bundle"))
        _fill(run, bundle)
        if onnx:
            from fedcss.experiment.finished.onnx import write_onnx

            own = [] if run.folder.model.is_file() else run.summary["sites"]
            for site in own or [None]:
                path = bundle.own_model(site) if site else bundle.model
                write_onnx(run, site, path.with_suffix(".onnx"))
        bundle.path.replace(out)
    return out


def _fill(run: StoredRun, bundle: RunFolder) -> None:
    scenario, source = run.scenario, run.folder.path
    hidden = ("withheld", "data_digest") if scenario.privacy.dp else ("withheld",)
    summary = {key: value for key, value in run.summary.items() if key not in hidden}
    name = _without_private_values(run.summary["name"])
    bundle.write_summary(summary | {"name": name, "strategy": Path(summary["strategy"]).name})
    document = _scrubbed(scenario.model_dump()) | {"name": name}
    copies = {path.relative_to(source): path for path in _public_files(source)}
    if plug_in := scenario.strategy.file:
        document["strategy"]["name"] = plug_in.name
        copies[Path(plug_in.name)] = plug_in
    if scenario.model.file:
        document["model"]["backbone"] = scenario.model.file.name
    if backbone := _frozen_backbone(run):
        document["model"] |= {
            "backbone": f"backbone{backbone.suffix}",
            "architecture": scenario.model.timm_name,
        }
        copies[Path(document["model"]["backbone"])] = backbone
    for relative, path in copies.items():
        (bundle.path / relative).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, bundle.path / relative)
    write_text(
        bundle.scenario,
        yaml.safe_dump(document, sort_keys=False, allow_unicode=True),
        private=False,
    )
    for table, (header, rows) in suppressed_tables(run).items():
        write_csv(bundle.table(table), header, rows)
    text = README.format(
        min_count=scenario.privacy.min_count,
        model=STATISTICS if isinstance(scenario.strategy, FrozenMethod) else WEIGHTS,
        protections="\n\n".join(protections(Result(bundle.path))),
    )
    write_text(bundle.path / "README.md", text, private=False)
    write_run_report(Result(bundle.path))


def _public_files(folder: Path) -> Iterator[Path]:
    for pattern in ("model.safetensors", "models/*.safetensors", *AS_THEY_ARE):
        yield from folder.glob(pattern)


def _frozen_backbone(run: StoredRun) -> Path | None:
    """A model of statistics is of no use without its extractor."""
    scenario = run.scenario
    frozen = isinstance(scenario.strategy, FrozenMethod) and not source_of(scenario).embedded
    if not (frozen and scenario.model.pretrained):
        return None
    from fedcss.learning.backbones import weights_file  # Importing timm takes longer than the rest.

    return weights_file(scenario.model)


def _scrubbed(value: Any, key: str = "") -> Any:
    if isinstance(value, Path):
        return f"data/{key}"
    if key == "select" and all(isinstance(listed, tuple) for listed in value.values()):
        return {
            c: list(v) if c.lower() in HARMLESS_COLUMNS else ["removed"] for c, v in value.items()
        }
    if isinstance(value, dict):
        return {name: _scrubbed(item, name) for name, item in value.items()}
    return [_scrubbed(item) for item in value] if isinstance(value, tuple) else value


def _without_private_values(name: str) -> str:
    """An override of a path or a selection is spelt out in a run's name."""
    stem, *changes = name.split("+")

    def harmless(change: str) -> bool:
        key, _, value = change.partition("=")
        words = {*key.split("."), *re.split("[,-]", value)}
        return bool(value) and not (
            words & TELLING_KEYS or value.startswith("-") or value.endswith(".py")
        )

    return "+".join([stem, *filter(harmless, changes)])
