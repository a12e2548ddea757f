"""How the server collects a round's uploads, one by one or as a secure sum, and records them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedcss.core.labels import ALL, class_key
from fedcss.core.payloads import OF_KIND, WEIGHTS, Arrays, Kind
from fedcss.engine import secure
from fedcss.engine.channel import TOO_FEW_GROUPS, Channel, Upload
from fedcss.engine.gate import part_name
from fedcss.engine.plan import masks_statistics, strategy_of
from fedcss.method.statistics.base import FrozenMethod
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import save_arrays
from fedcss.store.journal import Release

ONLY_ONE_SITE = "only one site"


@dataclass(frozen=True)
class Collector:
    """It asks the sites to train for one round, and gets what the server may read of that."""

    settings: Settings
    step: Step
    channel: Channel
    protocol: secure.SecureSum
    asked: Sequence[str]
    silent: Sequence[str]
    """Those of the sites that are asked which do not answer."""

    @property
    def answering(self) -> list[str]:
        """The sites that are asked, and do answer."""
        return [site for site in self.asked if site not in self.silent]

    @property
    def exchanges(self) -> int:
        """How often in a round the sites are asked to train."""
        method = self._statistics
        return 2 if method and method.counts_first(self.settings) else 1

    def collect(self, model_file: Path) -> list[Upload]:
        """What the server gets to read: each site's payloads, or a sum for each kind."""
        secure_aggregation, sites = self.settings.privacy.secure_aggregation, self.answering
        if secure_aggregation and len(sites) < 2:
            for site in sites:
                self.channel.absent(site, "alone in a secure sum")
            return self.channel.ask("train", self.asked, model_file, self.asked)
        if secure_aggregation or (masks_statistics(self.settings) and len(sites) > 1):
            return self._add_up(model_file)
        uploads = self.channel.ask("train", self.asked, model_file, self.silent)
        for upload in uploads:
            self._record(upload.site, upload.kind, 1)
        return uploads

    def _add_up(self, model_file: Path) -> list[Upload]:
        channel = self.channel
        client_indices = [channel.client_indices[site] for site in self.answering]
        adder, layout = (
            secure.Adder(self.protocol, client_indices, channel.relay),
            self._layout(model_file),
        )
        contributors: dict[str, int] = {}
        if self.settings.privacy.secure_aggregation:
            contributors, lone = adder.contributors(layout), set[str]()
            while more := {part for part, sites in contributors.items() if sites == 1} - lone:
                lone |= more
                if self._sums_overlap:
                    layout = self._layout(model_file, lone)
                    contributors = adder.contributors(layout)
            self._record_withheld(lone, ONLY_ONE_SITE)
            empty = {part for part, sites in contributors.items() if not sites}
            counted = {part for part in empty if not self._kind_of(part).model_shaped}
            self._record_withheld(counted - lone, TOO_FEW_GROUPS)
        left_out = {part for part, sites in contributors.items() if sites < 2}
        uploads = []
        for at, total in enumerate(adder.total(self._kinds[0].name, layout, left_out)):
            behind = (n for p, n in contributors.items() if self._kind_of(p).name == total.kind)
            self._record(ALL, total.kind, min((n for n in behind if n > 1), default=1))
            save_arrays(path := channel.spool / f"sum-{at}.safetensors", total.arrays)
            uploads.append(Upload(ALL, total.kind, path))
        return uploads

    def _layout(self, model_file: Path, withheld: Collection[str] = ()) -> Arrays:
        """Have the sites make their uploads and hold them back. Returns the names and shapes."""
        replies = self.channel.ask(
            "train", self.asked, model_file, self.silent, masked=True, withheld=withheld
        )
        return {name: array for reply in replies for name, array in reply.read().arrays.items()}

    def _record(self, sender: str, kind: str, sites: int) -> None:
        """The gate lets nothing out that lacks the noise or the count that is recorded here."""
        privacy, noise, counted = self.settings.privacy, "none", "nothing"
        if privacy.dp:
            noise = "site" if privacy.record_dp else "server"
        if (declared := self.channel.gate.declared(kind)).per_class:
            counted = "noisy groups" if privacy.dp else "groups"
        elif not (declared.model_shaped or privacy.dp):
            counted = "site groups"
        when = self.step.index, self.channel.round
        release = Release(*when, sender, kind, sites, noise, counted)
        if release not in self.channel.entry.releases:
            self.channel.entry.releases.append(release)

    def _record_withheld(self, parts: Collection[str], reason: str) -> None:
        names = {class_key(name): name for name in (ALL, *self.step.classes)}
        found = set()
        for part in parts:
            kind, key = self._kind_of(part), part.rpartition(OF_KIND)[2].removeprefix("classifier.")
            label = names.get(key, "" if kind == WEIGHTS else ALL)
            found.add(part_name(kind, label, beside=OF_KIND in part))
        for name in sorted(found):
            self.channel.withheld(ALL, name, reason)

    def _kind_of(self, part: str) -> Kind:
        return self.channel.gate.declared(part.rpartition(OF_KIND)[0] or self._kinds[0].name)

    @property
    def _kinds(self) -> tuple[Kind, ...]:
        return strategy_of(self.settings).uploads

    @property
    def _statistics(self) -> FrozenMethod | None:
        strategy = strategy_of(self.settings)
        return strategy if isinstance(strategy, FrozenMethod) else None

    @property
    def _sums_overlap(self) -> bool:
        """Whether the sites must sum again without a withheld class. Noisy sums are made once."""
        method = self._statistics
        return bool(method and method.sums_overlap and not self.settings.privacy.dp)
