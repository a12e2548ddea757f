"""Passing steps from one run to another: recording them, and taking them over without training.

The rounds of an inherited step go into the journal as the other run made them. Its closing stage is
run again, so that the step is scored at the sites that this run has.
"""

from collections.abc import Sequence
from dataclasses import replace

from fedcss.core.payloads import Arrays
from fedcss.engine.loop import Federation, Stage
from fedcss.engine.messages import Reply, Request, Transport
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.history import History, SiteFiles, StepRecord, lasting_files


class Remembering:
    """A transport that does not trouble a site to `remember` what it has already remembered."""

    def __init__(self, transport: Transport, history: History) -> None:
        self.transport, self.history = transport, history
        self.backend, self.place = transport.backend, transport.place

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        if requests and requests[0].action == "remember":
            record = self.history.read(requests[0].step)
            if record and record.remembered:
                return [Reply() for _ in requests]
        return self.transport.exchange(requests)


def is_inherited(history: History, step: int) -> bool:
    """Say whether another run has done the rounds of a step."""
    record = history.read(step)
    return bool(record and record.inherited)


def model_after(history: History, step: int) -> Arrays:
    """Load all that the server had at the end of an inherited step."""
    return load_arrays(history.run.record(step, "model")) | history.read_memory(step)


def advance(federation: Federation, history: History) -> Stage:
    """Run the next stage, and record what a later run would need to go on from there.

    An inherited step is taken over up to its closing stage, which is the one that is run.
    """
    journal = federation.journal
    stage = federation.stages[len(journal.entries)]
    step = stage.step.index
    if stage.kind == "open" and step:
        _record_closing(federation, history, step - 1)
    record = history.read(step)
    if record and record.inherited:
        _take_over(federation, history, stage.step, record)
    elif stage.kind == "close":
        history.write_memory(step, load_arrays(journal.model_file, verify=False))
        entries = journal.entries[_opening(federation, stage.step) :]
        history.write(step, StepRecord(entries, _site_files(federation)))
    return federation.advance()


def _record_closing(federation: Federation, history: History, step: int) -> None:
    if (record := history.read(step)) and not (record.remembered or record.closed):
        history.write(step, replace(record, closed=_site_files(federation)))


def _take_over(federation: Federation, history: History, step: Step, record: StepRecord) -> None:
    """Commit those of a step's entries that are missing. All name the model of its last round."""
    journal, first = federation.journal, _opening(federation, step)
    last = first + len(record.entries) - 1
    save_arrays(journal.file_of(last), model_after(history, step.index))
    for entry in record.entries[len(journal.entries) - first :]:
        journal.commit(replace(entry, model=last))


def _opening(federation: Federation, step: Step) -> int:
    """Return the number of a step's first stage."""
    return federation.stages.index(Stage("open", step, 0))


def _site_files(federation: Federation) -> SiteFiles:
    sites = federation.client_indices.items()
    return {name: lasting_files(federation.folder.site(index, name)) for name, index in sites}
