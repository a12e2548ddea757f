"""What the sites of a finished run sent, as far as its public files show."""

import pkgutil
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import fedcss.strategies
from fedcss.core.labels import ALL, BACKGROUND, SERVER
from fedcss.report.result import Result
from fedcss.store.files import read_csv
from fedcss.store.run_folder import RunFolder

EVALUATION, LAYOUT, MASKED = "evaluation", "layout", "secure aggregation"
ONLY_ONE_SITE = "only one site"


class Release(NamedTuple):
    """An upload, or a masked sum of uploads, that the server could read."""

    step: int
    round: int
    sender: str
    """A site, or `all` for a sum."""
    kind: str
    sites: int | None = None
    """The fewest sites behind any of its arrays. This and what follows may be unknown."""
    noise: str | None = None
    counted: str | None = None


@dataclass(frozen=True)
class Traffic:
    """What left the sites of one run and what they withheld, as its public tables record it."""

    result: Result

    @cached_property
    def uploads(self) -> list[dict[str, str]]:
        """The rows of `messages.csv` that went to the server."""
        return [row for row in self.result.rows("messages") if row["receiver"] == SERVER]

    @property
    def recorded(self) -> bool:
        """Whether `releases.csv` covers the whole run. One of format 1 has only its messages."""
        return self.result.summary["format"] > 1 and self._folder.table("releases").is_file()

    @cached_property
    def releases(self) -> list[Release]:
        if self.recorded:
            return [
                Release(
                    *(int(row["step"]), int(row["round"]), row["sender"], row["kind"]),
                    *(int(row["sites"]), row["noise"], row["counted"]),
                )
                for row in self._rows("releases")
            ]
        found = (
            Release(
                int(row["step"]),
                int(row["round"]),
                ALL if row["kind"] == MASKED else row["sender"],
                row["kind"],
            )
            for row in self.uploads
            if row["kind"] not in (EVALUATION, LAYOUT)
        )
        return list(dict.fromkeys(found))

    @cached_property
    def withholdings(self) -> list[dict[str, str]]:
        """The rows of `withheld.csv`."""
        return self._rows("withheld")

    @cached_property
    def withheld_classes(self) -> set[tuple[int, str, str]]:
        """The step, site and class of all that privacy kept from the server, as far as is known."""
        summary = self.result.summary
        planned = {
            (one["step"], one["site"], one["class"]) for one in summary.get("withheld") or ()
        }
        return planned | {
            (int(row["step"]), row["site"], name)
            for row in self.withholdings
            for name in (row["part"], row["part"].partition(": ")[2])  # A kind may be in front.
            if name in summary["classes"]
        }

    @property
    def lenders(self) -> list[str]:
        """The sites whose own model left them, to be scored at an external site."""
        lent = (
            row for row in self.uploads if (row["kind"], row["fields"]) == (EVALUATION, "model")
        )
        return list(dict.fromkeys(row["sender"] for row in lent))

    @property
    def bytes_sent(self) -> int:
        """All that the sites sent for the method, which leaves out their evaluation."""
        return sum(int(row["bytes"]) for row in self.uploads if row["kind"] != EVALUATION)

    @property
    def joins_weights(self) -> bool:
        """Whether the server joined the weights of several sites' networks."""
        return not self.pooled and any(one.kind == "weights" for one in self.releases)

    @property
    def trains_network(self) -> bool:
        """Whether sites trained a network, be it a shared one or each their own."""
        sent = any(one.kind == "weights" for one in self.releases)
        return sent or self.result.has_own_models

    @property
    def pooled(self) -> bool:
        """Whether all images were put in one place. Earlier runs show it by their one site."""
        senders = {row["sender"] for row in self.uploads}
        named = "pooled" in self.result.scenario["sites"]
        inferred = "pooled" in senders and (not named or self.result.summary["strategy"] == "joint")
        return bool(self.result.summary.get("pooled", inferred))

    @property
    def plug_in(self) -> bool:
        """Whether the strategy's code is not fedcss's own."""
        shipped = {module.name for module in pkgutil.iter_modules(fedcss.strategies.__path__)}
        return self.result.summary["strategy"] not in shipped

    def classes_never_released(self) -> list[str]:
        """The classes of which nothing was released in any step that brought images of them."""
        alone = {
            (int(row["step"]), int(row["round"]), row["part"])
            for row in self.withholdings
            if row["reason"] == ONLY_ONE_SITE
        }
        return self._classes_besides(
            {
                row["class"]
                for row in self._arrivals
                for one in self.releases
                if (one.step, one.sender)
                in ((int(row["step"]), row["site"]), (int(row["step"]), ALL))
                and (one.step, one.round, row["class"]) not in alone
            }
        )

    def classes_never_at(self, site: str) -> list[str]:
        """The classes of which no training image reached a site."""
        return self._classes_besides(
            {row["class"] for row in self._arrivals if row["site"] == site}
        )

    def _classes_besides(self, found: set[str]) -> list[str]:
        """None, for a run that has no table of its arrivals."""
        classes = self.result.summary["classes"] if self.result.rows("arrivals") else ()
        return [name for name in classes if name not in {BACKGROUND, *found}]

    @cached_property
    def _arrivals(self) -> list[dict[str, str]]:
        return [row for row in self.result.rows("arrivals") if row["images"] != "0"]

    @property
    def _folder(self) -> RunFolder:
        return RunFolder(self.result.path)

    def _rows(self, table: str) -> list[dict[str, str]]:
        return read_csv(path) if (path := self._folder.table(table)).is_file() else []
