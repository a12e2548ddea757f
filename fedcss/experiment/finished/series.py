"""Which of the runs in a folder are repeats of one another."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.seeds import digest
from fedcss.experiment.planning.drafts import series_name
from fedcss.experiment.running.folders import stored_scenario
from fedcss.report.result import Result
from fedcss.scenario.schema import Population
from fedcss.store.run_folder import RunFolder


def complete_series(paths: Iterable[Path]) -> dict[str, list[Result]]:
    """The complete runs, together if they differ only in their seeds."""
    alike: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for folder in map(RunFolder, paths):
        with suppress(InputError):
            summary = folder.read_summary()
            if (
                summary
                and summary["status"] == "complete"
                and (scenario := stored_scenario(folder))
            ):
                keys = scenario.model_dump(exclude={"name", "description", "seed", "resources"})
                keys["data"].pop("seed", None)
                del keys["data"]["split"]["seed"]
                if isinstance(scenario.sites, Population):
                    del keys["sites"]["order_seed"]
                repeats = alike[series_name(scenario.name)][digest(keys)]
                if all(one.name != scenario.name for one in repeats):  # A copy is no repeat.
                    repeats.append(Result(folder.path))
    return {
        name if len(variants) == 1 else f"{name} ({key[:6]})": results
        for name, variants in alike.items()
        for key, results in variants.items()
    }
