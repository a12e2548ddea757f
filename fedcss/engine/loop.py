"""The server's loop over steps and rounds.

A run is a list of stages. A step opens, has its rounds, and closes; each stage ends in a journal
entry, and can be repeated with the same result if it does not get that far.
"""

import math
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from fedcss.core.labels import ALL
from fedcss.core.payloads import (
    MEMORY,
    STATE,
    WEIGHTS,
    Arrays,
    Payload,
    prefixed,
    under,
    without,
)
from fedcss.core.seeds import derive_seed
from fedcss.engine import secure
from fedcss.engine.channel import BUDGET_SPENT, Channel, Upload
from fedcss.engine.collection import Collector
from fedcss.engine.gate import Gate
from fedcss.engine.ledger import secret_in
from fedcss.engine.messages import Transport
from fedcss.engine.own_models import own_model
from fedcss.engine.plan import Plan, masks_statistics, privacy_terms, strategy_of
from fedcss.engine.results import record_scores
from fedcss.method.extras import ExtendedServer
from fedcss.method.records import UploadRecord
from fedcss.privacy.noise import Mechanism, noisy_mean
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import arrays_digest, load_arrays, save_arrays
from fedcss.store.files import private_folder
from fedcss.store.journal import Entry, Journal, Validation
from fedcss.store.run_folder import SUM, RunFolder


class Stage(NamedTuple):
    """A part of a run that ends in a checkpoint."""

    kind: Literal["open", "round", "close"]
    step: Step
    round: int


class Federation:
    """The server's side of a run, which it takes up wherever the journal ends."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        transport: Transport,
        secure_sum: secure.SecureSum,
        show: Callable[[str], None],
    ) -> None:
        self.plan, self.folder, self.show = plan, folder, show
        self.transport, self.secure_sum = transport, secure_sum
        self.strategy = strategy_of(plan.scenario)
        self.server = ExtendedServer(self.strategy, plan.scenario)
        self.gate = Gate(plan.scenario)
        self.journal = Journal(folder.private / "journal")
        self.client_indices = {site: client_index for client_index, site in enumerate(plan.clients)}
        self.stages: list[Stage] = []
        for step in plan.steps:
            rounds = [Stage("round", step, index) for index in range(self.rounds(step))]
            self.stages += [Stage("open", step, 0), *rounds, Stage("close", step, len(rounds) - 1)]
        self.entry = Entry(0)
        """What the stage in hand has done so far."""

    def rounds(self, step: Step) -> int:
        """Return the number of rounds in a step."""
        return self.strategy.rounds(self.plan.scenario, step)

    def advance(self) -> Stage:
        """Run the next stage and commit it."""
        number = len(self.journal.entries)
        stage = self.stages[number]
        self.entry = Entry(number - 1 if stage.kind == "close" else number)
        when = stage.step.index, stage.round
        channel = Channel(
            self.transport,
            self.gate,
            self.server,
            self.folder,
            self.client_indices,
            *when,
            self.entry,
        )
        {"open": self._open, "round": self._round, "close": self._close}[stage.kind](stage, channel)
        self.journal.commit(self.entry)
        self.entry = Entry(0)
        shutil.rmtree(channel.spool, ignore_errors=True)
        return stage

    def _open(self, stage: Stage, channel: Channel) -> None:
        with self._phase("preparation", stage, "preparing"):
            if not stage.step.index:
                model = self.strategy.prepare(self.plan.scenario, self.plan.public_view)
            else:
                model = load_arrays(self.journal.model_file)
            if self.strategy.distils and stage.step.index:
                channel.ask("begin", self._present(stage), self.journal.model_file)
            self._publish(self.server.grow(model, stage.step))

    def _round(self, stage: Stage, channel: Channel) -> None:
        taking_part, model_file = self._take_part(stage, channel), self.journal.model_file
        collector = Collector(
            self.plan.scenario, stage.step, channel, self.secure_sum, *taking_part
        )
        activity = f"round {stage.round + 1} of {self.rounds(stage.step)}"
        for _ in range(collector.exchanges):
            with self._phase("training", stage, activity):
                uploads = collector.collect(model_file)
            with self._phase("aggregation", stage):
                model = load_arrays(model_file, verify=False)
                payloads = (upload.read() for upload in uploads)
                noisy = self._with_noise(stage, model, payloads, collector.answering)
                self._publish(self.server.aggregate(model, noisy, stage.step, stage.round))
                for upload in uploads:
                    self._record(stage, upload)
            model_file = self.journal.file_of(self.entry.model)
        if (every := self.plan.scenario.evaluation.every) and (stage.round + 1) % every == 0:
            self._validate(stage, channel)

    def _validate(self, stage: Stage, channel: Channel) -> None:
        with self._phase("evaluation", stage):
            published = self.journal.file_of(self.entry.model)
            for upload in channel.ask("validate", self._members, published):
                confusion = upload.read().arrays["validation"].tolist()
                self.entry.validations.append(
                    Validation(stage.step.index, stage.round, upload.site, confusion)
                )

    def _close(self, stage: Stage, channel: Channel) -> None:
        model_file = self.journal.model_file
        if self.strategy.keeps and stage.step != self.plan.steps[-1]:
            with self._phase("replay", stage, "making replay"):
                channel.ask("remember", self._present(stage), model_file)
        with self._phase("evaluation", stage, "scoring"):
            uploads = channel.ask("evaluate", self._members, model_file)
            uploads += self._evaluate_external(stage, channel)
            scores = ((upload.site, upload.read().arrays) for upload in uploads)
            record_scores(self.plan, self.folder, stage.step, scores, self.entry)
            if stage.step != self.plan.steps[-1]:
                model = load_arrays(model_file)
                model = without(MEMORY, model) | prefixed(STATE, under(STATE, model))
                save_arrays(self.folder.record(stage.step.index, "model"), model)

    @property
    def _members(self) -> list[str]:
        """The sites whose scores add up to those of all sites."""
        external = self.plan.external
        return [site for site in self.plan.scored if site not in external]

    def _evaluate_external(self, stage: Stage, channel: Channel) -> list[Upload]:
        """Where there is no global model, one site lends its own, and that is recorded."""
        if not self.plan.external:
            return []
        model_file = self.journal.model_file
        if self.strategy.personal(self.plan.scenario):
            lender, shared = self.plan.lender(stage.step), without(MEMORY, load_arrays(model_file))
            model = own_model(self.plan, self.folder, lender, stage.step, shared)
            model_file = channel.borrow(lender, model)
        return channel.ask("evaluate", self.plan.external, model_file)

    def _with_noise(
        self, stage: Stage, model: Arrays, uploads: Iterable[Payload], answering: list[str]
    ) -> Iterable[Payload]:
        """Where the unit of privacy is the site, the server adds the noise."""
        scenario, step = self.plan.scenario, stage.step
        if scenario.privacy.record_dp or not (terms := privacy_terms(scenario, self.plan.steps)):
            return uploads
        spent = {one.site for one in self.entry.absences if one.reason == BUDGET_SPENT}
        if terms.dp.budget and spent.issuperset(answering):
            return []
        places, multiplier = self._places(stage), terms.noise_multiplier
        if scenario.privacy.secure_aggregation:
            # Without one site, each of the others may be left alone in an array, and withheld.
            multiplier *= 1 + math.sqrt(places - 1)
        mechanism = Mechanism(terms.dp, multiplier, secret_in(self.folder.private))
        moving = self.strategy.moving(scenario, model, step)
        weights = [upload.arrays for upload in uploads]
        inputs = [arrays_digest(arrays) for arrays in (moving, *weights)]
        random = mechanism.stream(step.index, stage.round, inputs, terms.dp, multiplier, places)
        mean = noisy_mean(weights, moving, places, mechanism, random)
        return [Payload(WEIGHTS.name, mean, sender=ALL)]

    def _record(self, stage: Stage, upload: Upload) -> None:
        """Keep an upload for the audit."""
        client = self.client_indices.get(upload.site, SUM)
        record = UploadRecord(self.strategy, self.folder)
        path = record.file(stage.step.index, stage.round, client, upload.kind)
        private_folder(path.parent)
        path.unlink(missing_ok=True)  # Renaming over a file would flush the new one to disk.
        upload.file.rename(path)

    def _present(self, stage: Stage) -> list[str]:
        return [name for name, site in self.plan.sites.items() if site.present(stage.step.index)]

    def _places(self, stage: Stage) -> int:
        return self.plan.scenario.participation.places(len(self._present(stage)))

    def _take_part(self, stage: Stage, channel: Channel) -> tuple[list[str], list[str]]:
        """The sites that are asked in a round, and those among them that will not answer.

        Masked sums of statistics come from the same sites in all the rounds of a step. Otherwise
        the difference of two rounds' sums could be the statistics of the site that was missing.
        """
        scenario, present, places = self.plan.scenario, self._present(stage), self._places(stage)
        draw = 0 if masks_statistics(scenario) else stage.round
        seed = derive_seed(scenario.seed, stage.step.index, draw, "participation")
        random = np.random.default_rng(seed)
        ranks, luck = random.permutation(len(present)), random.random(len(present))
        asked, silent = [], []
        for site, rank, chance in zip(present, ranks, luck, strict=True):
            if rank >= places:
                channel.absent(site, "not sampled")
                continue
            asked.append(site)
            if chance < scenario.participation.dropout:
                channel.absent(site, "dropped out")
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
        self.entry.seconds[name] = self.entry.seconds.get(name, 0) + time.perf_counter() - start
