"""The server's loop over steps and rounds.

A run is a list of stages. A step opens, has its rounds, and closes; each stage ends in a journal
entry, and can be repeated with the same result if it does not get that far.
"""

import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from fedcss.core.payloads import Arrays, Payload
from fedcss.core.seeds import derive_seed
from fedcss.engine.gate import Gate
from fedcss.engine.messages import Action, Request, Transport
from fedcss.engine.plan import Plan, strategy_of
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.journal import Absence, Entry, Journal
from fedcss.store.run_folder import RunFolder


class Stage(NamedTuple):
    kind: Literal["open", "round", "close"]
    step: Step
    round: int


class Federation:
    """Takes a run from wherever its journal ends."""

    def __init__(
        self, plan: Plan, folder: RunFolder, transport: Transport, show: Callable[[str], None]
    ) -> None:
        self.plan = plan
        self.folder = folder
        self.transport = transport
        self.show = show
        self.strategy = strategy_of(plan.scenario)
        self.server = self.strategy.server(plan.scenario)
        self.gate = Gate(plan.scenario)
        self.journal = Journal(folder.private / "journal")
        self.stages: list[Stage] = []
        for step in plan.steps:
            rounds = [Stage("round", step, index) for index in range(self.server.rounds(step))]
            self.stages += [Stage("open", step, 0), *rounds, Stage("close", step, len(rounds) - 1)]
        self.entry = Entry(0)
        """What the stage in hand has done so far."""

    def advance(self) -> Stage:
        """Run the next stage and commit it."""
        number = len(self.journal.entries)
        stage = self.stages[number]
        self.entry = Entry(number - 1 if stage.kind == "close" else number)
        model = load_arrays(self.journal.model_file) if number else {}
        {"open": self._open, "round": self._round, "close": self._close}[stage.kind](stage, model)
        self.journal.commit(self.entry)
        self.entry = Entry(0)
        shutil.rmtree(self.folder.private / "uploads", ignore_errors=True)
        return stage

    def _open(self, stage: Stage, model: Arrays) -> None:
        with self._phase("preparation", stage, "preparing"):
            if self.strategy.distils and stage.step.index:
                self._ask("begin", stage, self._present(stage), model)
            self._publish(self.server.grow(model, stage.step))

    def _round(self, stage: Stage, model: Arrays) -> None:
        rounds = self.server.rounds(stage.step)
        with self._phase("training", stage, f"round {stage.round + 1} of {rounds}"):
            asked, silent = self._take_part(stage)
            uploads = self._ask("train", stage, asked, model, silent)
        with self._phase("aggregation", stage):
            self._publish(self.server.aggregate(model, (payload for _, payload in uploads)))

    def _close(self, stage: Stage, model: Arrays) -> None:
        if self.strategy.keeps and stage.step != self.plan.steps[-1]:
            with self._phase("replay", stage, "making replay"):
                self._ask("remember", stage, self._present(stage), model)
        with self._phase("evaluation", stage, "scoring"):
            for site, payload in self._ask("evaluate", stage, list(self.plan.sites), model):
                self.entry.confusions[site] = {p: a.tolist() for p, a in payload.arrays.items()}

    def _ask(
        self,
        action: Action,
        stage: Stage,
        sites: Sequence[str],
        model: Arrays,
        silent: Sequence[str] = (),
    ) -> Iterator[tuple[str, Payload]]:
        """Exchange messages through the gate. The uploads are read one by one, in site order."""
        sent = action == "evaluate" or self.strategy.download
        seats = {site: seat for seat, site in enumerate(self.plan.sites)}
        requests = [
            Request(
                site,
                seats[site],
                self.folder.site(seats[site], site),
                action,
                stage.step.index,
                stage.round,
                self.journal.model_file if sent else None,
                self.folder.private / "uploads" / f"{action}-{seats[site]}.safetensors",
            )
            for site in sites
        ]
        self.entry.messages += self.gate.send(requests, model)
        requests = [request for request in requests if request.site not in silent]
        uploads = []
        for request, reply in zip(requests, self.transport.exchange(requests), strict=True):
            if reply.kind:
                payload = Payload(reply.kind, load_arrays(request.upload))
                self.entry.messages.append(self.gate.receive(request, payload, model))
                uploads.append((request, reply.kind))
        return ((one.site, Payload(kind, load_arrays(one.upload))) for one, kind in uploads)

    def _present(self, stage: Stage) -> list[str]:
        return [name for name, site in self.plan.sites.items() if site.present(stage.step.index)]

    def _take_part(self, stage: Stage) -> tuple[list[str], list[str]]:
        """The sites that are asked in a round, and those among them that will not answer."""
        scenario, present = self.plan.scenario, self._present(stage)
        when = (stage.step.index, stage.round)
        random = np.random.default_rng(derive_seed(scenario.seed, *when, "participation"))
        places = math.ceil(round(scenario.participation.sample * len(present), 6))
        ranks, luck = random.permutation(len(present)), random.random(len(present))
        asked, silent = [], []
        for site, rank, chance in zip(present, ranks, luck, strict=True):
            if rank >= places:
                self.entry.absences.append(Absence(*when, site, "not sampled"))
                continue
            asked.append(site)
            if chance < scenario.participation.dropout:
                self.entry.absences.append(Absence(*when, site, "dropped out"))
                silent.append(site)
        return asked, silent

    def _publish(self, model: Arrays) -> None:
        save_arrays(self.journal.file_of(self.entry.model), model)

    @contextmanager
    def _phase(self, name: str, stage: Stage, activity: str = "") -> Iterator[None]:
        if activity:
            self.show(f"step {stage.step.index}: {activity}")
        start = time.perf_counter()
        yield
        self.entry.seconds[name] = time.perf_counter() - start
