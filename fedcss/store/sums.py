"""The sums that each site has reported of its held-out images, and the scores of several runs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from fedcss.core.errors import DamagedFileError, InputError
from fedcss.core.payloads import under
from fedcss.metrics.history import Groups, Score
from fedcss.metrics.sums import CONFUSION, PREFIXES, Sums, add
from fedcss.metrics.table import score_table
from fedcss.scenario.timeline import Step
from fedcss.store.checksums import BLANK, is_intact, seal
from fedcss.store.files import atomic, write_csv
from fedcss.store.run_folder import RunFolder

SCORE_COLUMNS = ("step", "site", "class", "metric", "value", "low", "high")
"""The columns of `metrics.csv`."""


def write_scores(path: Path, scores: Iterable[Score]) -> None:
    """Write a table in the form of `metrics.csv`. The ends of a missing interval are blank."""
    write_csv(path, SCORE_COLUMNS, scores)


def write_sums(path: Path, by_part: Mapping[str, Sums]) -> None:
    """Store one site's sums after one step."""
    arrays = {
        f"{part}/{name}": np.ascontiguousarray(array)
        for part, sums in by_part.items()
        for name, array in sums.items()
    }
    with atomic(path) as partial:
        partial.write_bytes(save(arrays, BLANK))
        seal(partial)


def read_sums(path: Path) -> dict[str, Sums]:
    """Read back what `write_sums` wrote, or raise a DamagedFileError."""
    try:
        arrays = load_file(path)
    except (SafetensorError, OSError) as error:
        raise DamagedFileError(f"cannot read {path}: {error}") from None
    if not is_intact(path):
        raise DamagedFileError(f"cannot read {path}: its content does not match its checksum")
    return {part: under(f"{part}/", arrays) for part in PREFIXES}


def pooled_scores(folders: Sequence[RunFolder], groups: Groups | None = None) -> list[Score]:
    """Score the folds of a cross-validation as one run, from the sums that their sites sent.

    Every fold tests an external site on the same images, so that site is left out. Folds share
    validation images, so those scores have no interval. The list is empty if a folder lacks its
    sums, as a bundle and a run of an early version do. A damaged file raises an InputError.
    """
    if not all(any(folder.private.glob("sums/0-*")) for folder in folders):
        return []
    summary = folders[0].read_summary() or {}
    sites = [site for site in summary["scored"] if site not in summary["external"]]
    steps: list[Step] = []

    def sums_of(step: Step, site: str) -> dict[str, Sums]:
        folds = [read_sums(folder.sums(step.index, site)) for folder in folders]
        return {part: reduce(add, (fold[part] for fold in folds)) for part in PREFIXES}

    try:
        for index in range(folders[0].summed_steps()):
            known = steps[-1].classes if steps else ()
            count = len(read_sums(folders[0].sums(index, sites[0]))["test"][CONFUSION])
            steps.append(Step(index, known, tuple(summary["classes"][len(known) : count])))
        scores = score_table(summary["task"], steps, sites, sums_of, groups)
    except DamagedFileError as error:
        raise InputError(str(error)) from None
    shared = PREFIXES["validation"] if len(folders) > 1 else ()
    return [Score(*one[:5]) if one.metric.startswith(shared) else one for one in scores]
