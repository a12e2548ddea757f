"""The finished run that another is made from. Nothing here writes to its folder."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fedcss.core.errors import DamagedFileError, InputError
from fedcss.core.payloads import Arrays
from fedcss.core.seeds import file_digest
from fedcss.data.source import Item
from fedcss.engine.plan import Plan
from fedcss.experiment.living import older_runs
from fedcss.experiment.running import format_one
from fedcss.experiment.running.folders import comparable, differences
from fedcss.experiment.running.identity import files_digest
from fedcss.experiment.running.stored_split import (
    Contents,
    images_in,
    read_contents,
    stored_plan,
    twins_of,
    with_split_of,
)
from fedcss.scenario.schema import Scenario
from fedcss.store.arrays import load_arrays
from fedcss.store.checksums import is_intact
from fedcss.store.history import History, SiteFiles, StepRecord
from fedcss.store.run_folder import RunFolder


@dataclass(frozen=True)
class Original:
    """A finished run, with the plan that its own folder records."""

    folder: RunFolder
    summary: dict[str, Any]
    plan: Plan

    @staticmethod
    def open(folder: RunFolder, summary: dict[str, Any], scenario: Scenario) -> "Original":
        """Raise an InputError if the folder holds too little for any run to be made from it."""
        if not any((folder.private / name).is_dir() for name in ("sites", "record")):
            raise InputError(
                f"{folder.path}: holds neither the sites' state nor their uploads in private/, "
                "as in a bundle or a run of fedcss 0.1"
            )
        return Original(folder, summary, stored_plan(scenario, folder))

    @cached_property
    def contents(self) -> Contents | None:
        return read_contents(self.folder)

    @cached_property
    def records(self) -> list[StepRecord]:
        """One for each step. Those of a run of an earlier version are made from its tables."""
        if self._has_history:
            try:
                return [one for step in self.plan.steps if (one := self._history.read(step.index))]
            except DamagedFileError as error:
                raise InputError(str(error)) from None
        return older_runs.records_from_tables(self.plan, self.folder)

    def check_plugin_files(self, scenario: Scenario) -> None:
        """Refuse a scenario whose plug-ins' keys name other files than this run's did."""
        if (ran := self.folder.identity().get("files_digest")) and ran != files_digest(scenario):
            raise InputError(f"{self.folder.path}: a file that a plug-in names has changed since")

    def site_folder(self, site: str) -> Path:
        return self.folder.site(self.plan.clients.index(site), site)

    def model_file(self, step: int) -> Path:
        """The last step has a record of its own only where the final model is not the server's."""
        path = self.folder.record(step, "model")
        last = step == self.plan.steps[-1].index
        return self.folder.model if last and not path.exists() else path

    def model_after(self, step: int) -> Arrays:
        """Load all that the server had at the end of a step."""
        return load_arrays(self.model_file(step)) | (
            self._history.read_memory(step) if self._has_history else {}
        )

    def site_files(self, step: int, *, remembered: bool) -> SiteFiles | None:
        """List what the sites had after a step's rounds, or after they had `remembered` it."""
        return self.records[step].closed if remembered else self.records[step].trained

    def lacks(self, steps: int, longer: Plan) -> str | None:
        """Say what is missing for another plan to take over some first steps, if anything is."""
        if not steps:
            return None
        if not self._has_history and (cause := older_runs.lacks(self.plan, longer)):
            return cause
        if len(self.records) < len(self.plan.steps):
            return f"a step is missing from {self._history.folder}"
        for path in map(self.model_file, range(steps)):
            if not is_intact(path):
                return f"{path} is missing or damaged"
        files = self.site_files(steps - 1, remembered=self.has_remembered(steps, longer))
        if files is None:
            return f"the run does not record what the sites had kept by the end of step {steps - 1}"
        for site in files.keys() & longer.sites.keys():
            for name, digest in files[site].items():
                path = self.site_folder(site) / name
                if not (path.is_file() and file_digest(path) == digest):
                    return f"{path} is missing, or no longer as it was after step {steps - 1}"
        return None

    def has_remembered(self, steps: int, other: Plan) -> bool:
        """Say whether the last of some first steps is followed by another in both runs."""
        return steps < min(len(self.plan.steps), len(other.steps))

    def with_todays_files(self, stored: Plan, today: Plan) -> Plan:
        """Give today's plan the split of all or part of this run, once the images prove the same.

        Raises an InputError that names an image which is gone or has changed.
        """
        if not self.contents:
            return self._with_the_same_digest(stored, today)
        if today.weights_digests != self.contents.weights:
            raise InputError("model: the file of weights or of the whitening has changed")
        if not (plan := with_split_of(stored, today)):
            twins = twins_of(images_in(stored), today.catalogue)
            gone = next(item for item in images_in(stored) if item.id not in twins)
            raise InputError(f"data: {_name(gone)} is no longer in the data")
        for was, now in zip(images_in(stored), images_in(plan), strict=True):
            content = self.contents.images[was.id]
            labels = (was.classes, was.masked) == (now.classes, now.masked)
            if labels and plan.source.content_digest(now) == content:
                continue
            if not self._has_only_gained_classes(was, now, today):
                cause = "has other files or labels than it had, or is read by other keys"
                raise InputError(f"data: {_name(now)} {cause}")
        return plan

    def _has_only_gained_classes(self, was: Item, now: Item, today: Plan) -> bool:
        """Say whether an image is as it was, apart from masks of classes that the run never had."""
        assert self.contents
        known = set(self.plan.steps[-1].classes)
        if known.intersection(was.classes) != known.intersection(now.classes):
            return False
        before, after = (comparable(one.scenario) for one in (self.plan, today))
        if was.origin:
            before, after = (one["sites"][was.origin] for one in (before, after))
        return (
            all(key.startswith("classes") for key in differences(before["data"], after["data"]))
            and set(was.files) <= set(now.files)
            and self.plan.source.content_digest(was) == self.contents.images[was.id]
        )

    def _with_the_same_digest(self, stored: Plan, today: Plan) -> Plan:
        """A run of an earlier version has one digest of all its images, the public ones too."""
        whole = with_split_of(self.plan, today) or self.plan
        source = today.scenario if whole is not self.plan else self.plan.scenario
        whole = replace(whole, scenario=source, public=today.public)
        if self.summary["format"] == 1:
            same = format_one.matches(whole, self.folder)
        else:
            same = whole.data_digest == self.folder.identity().get("data_digest")
        if not (same and (plan := with_split_of(stored, today))):
            raise InputError("data: the images, their labels or the weights have changed")
        return replace(plan, public=today.public)

    @property
    def _history(self) -> History:
        return History(self.folder)

    @cached_property
    def _has_history(self) -> bool:
        return all(self._history.memory_file(step.index).is_file() for step in self.plan.steps)


def _name(item: Item) -> str:
    return item.files[0] if item.files else f"the image {item.id}"
