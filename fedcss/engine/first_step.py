"""Runs that would train the same model at step 0 train it once."""

from dataclasses import replace

import torch
from pydantic import TypeAdapter

from fedcss.core.payloads import Arrays
from fedcss.core.seeds import digest
from fedcss.engine.loop import Federation
from fedcss.learning.backbones import weights_digest
from fedcss.learning.device import arithmetic
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.cache import cached
from fedcss.store.journal import Entry

_ENTRIES = TypeAdapter(list[Entry])


def share_first_step(federation: Federation) -> bool:
    """Bring a run to the end of step 0's rounds. True if another run had done the work."""
    journal = federation.journal
    stages = 1 + federation.server.rounds(federation.plan.steps[0])
    if len(journal.entries) >= stages or federation.strategy.first_step() is None:
        return False

    def train() -> Arrays:
        while len(journal.entries) < stages:
            federation.advance()
        entries = bytearray(_ENTRIES.dump_json(journal.entries))
        record = torch.frombuffer(entries, dtype=torch.uint8)
        return load_arrays(journal.model_file) | {"journal": record}

    model = cached("first-steps", _key(federation), train)
    entries = _ENTRIES.validate_json(model.pop("journal").numpy().tobytes())
    if not (missing := entries[len(journal.entries) :]):
        return False
    save_arrays(journal.file_of(entries[-1].model), model)
    for entry in missing:
        journal.commit(replace(entry, seconds={}))
    return True


def _key(federation: Federation) -> str:
    plan, step = federation.plan, federation.plan.steps[0]
    scenario = plan.scenario
    sites = []
    for name in (name for name, site in plan.sites.items() if site.present(0)):
        view = plan.arriving(name, step)
        labelled = [view.labelled, *(example.labelled for example in view.examples)]
        sites.append((name, view.label_digests(step.classes), labelled))
    return digest(
        federation.strategy.first_step(),
        scenario.model_dump(include={"seed", "model", "aggregation", "participation", "privacy"}),
        scenario.training.at(0),
        scenario.data.image_size,
        weights_digest(scenario.model),
        step,
        sites,
        arithmetic(),
        federation.transport.place,
    )
