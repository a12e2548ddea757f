"""Runs that would train the same model at step 0 train it once."""

from dataclasses import replace

import torch
from pydantic import TypeAdapter

from fedcss.core.payloads import Arrays, by_class, flatten, prefixed, under
from fedcss.core.seeds import digest
from fedcss.core.version import class_digest, code_digest, is_plug_in
from fedcss.device import arithmetic
from fedcss.engine.loop import Federation
from fedcss.method.protocol import EXTRA_HOOKS
from fedcss.models.backbones import weights_digest
from fedcss.scenario.options import groups_in
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.cache import cached
from fedcss.store.journal import Entry

_ENTRIES = TypeAdapter(list[Entry])


def share_first_step(federation: Federation) -> bool:
    """Bring a run to the end of step 0's rounds. True if another run had done the work."""
    journal = federation.journal
    scenario, record = federation.plan.scenario, federation.folder.record(0, "").parent
    stages = 1 + federation.rounds(federation.plan.steps[0])
    plug_in = any(  # Its code may read anything. Only a generator has no part in step 0.
        is_plug_in(type(keys)) for at, keys in groups_in(scenario) if at != ("strategy", "replay")
    )
    hooked = federation.strategy.defines(*EXTRA_HOOKS)
    unique = scenario.privacy.dp or plug_in or hooked or federation.strategy.personal(scenario)
    unshared = unique or scenario.evaluation.every or federation.strategy.first_step() is None
    if len(journal.entries) >= stages or unshared:
        return False

    def train() -> Arrays:
        while len(journal.entries) < stages:
            federation.advance()
        entries = bytearray(_ENTRIES.dump_json(journal.entries))
        uploads = flatten({path.name: load_arrays(path) for path in record.glob("*.safetensors")})
        return (
            prefixed("model:", load_arrays(journal.model_file))
            | prefixed("record:", uploads)
            | {"journal": torch.frombuffer(entries, dtype=torch.uint8)}
        )

    shared = cached("first-steps", _key(federation), train)
    entries = _ENTRIES.validate_json(shared["journal"].numpy().tobytes())
    if not (missing := entries[len(journal.entries) :]):
        return False
    save_arrays(journal.file_of(entries[-1].model), under("model:", shared))
    for name, arrays in by_class(under("record:", shared)).items():
        save_arrays(record / name, arrays)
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
        labels, training = view.label_digests(step.classes), scenario.at_site(name).training.at(0)
        sites.append((name, federation.client_indices[name], labels, labelled, training))
    return digest(
        federation.strategy.first_step(),
        code_digest(*_modules(federation)),
        class_digest(type(scenario.aggregation)),
        scenario.model_dump(include={"seed", "model", "aggregation", "participation", "privacy"}),
        scenario.training.at(0),
        scenario.data.image_size,
        weights_digest(scenario.model),
        step,
        federation.strategy.uploads,
        sites,
        arithmetic(),
        federation.transport.place,
    )


def _modules(federation: Federation) -> list[str]:
    """Name the code that decides step 0. Strategies that inherit its loss share their key."""
    modules = ["fedcss.engine", "fedcss.method", "fedcss.models", "fedcss.losses"]
    modules.append("fedcss.augmentations")
    if loss := getattr(federation.strategy, "first_objective", None):
        modules.append(loss.__module__)
    return modules
