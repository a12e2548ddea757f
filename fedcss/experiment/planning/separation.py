"""Keeping copies and near-duplicates from lying on both sides of the split."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fedcss.core.seeds import digest
from fedcss.data.copies import Claims, Dispute, disputed_copies, disputed_groups, given_part
from fedcss.data.grouping import Clusters, crowds, joined
from fedcss.data.likeness import Likeness, Links, has_group
from fedcss.data.own import OwnData
from fedcss.data.source import PARTS, Item, Part, Source
from fedcss.engine.plan import source_for
from fedcss.scenario.options import Location, Problem, invalid
from fedcss.scenario.schema import Scenario
from fedcss.scenario.settings import Data

MOST_SHOWN = 5
"""Of the disputes that stop a run."""
ADVICE = (
    "set it to `drop` to leave out the images that would leak or contradict, "
    "or to `keep` to use all as they are given"
)
UNDER_DP = "under differential privacy no image may be moved or dropped on account of another"


@dataclass
class Separation:
    """Applies `data.duplicates` and `data.near_duplicates` to the items of all sources.

    Its methods raise a validation error, with each problem at the key that settles it.
    """

    scenario: Scenario
    sources: Mapping[str, Source]
    likeness: Likeness
    remarks: list[str] = field(default_factory=list)

    def before_split(self, items: Sequence[Item], claims: Claims) -> list[Item]:
        """Settle the copies that disagree, and give those that belong together one group."""
        dp, given = self.scenario.privacy.dp, items
        if dp:
            items = [replace(item, group=self._own_group(item)) for item in items]
        held = [item for item in items if item.id in claims]
        copies = Clusters(self.likeness.pairs(held, self.likeness.recompressed)).sets(held)
        disputes = disputed_copies(copies, claims, source_for(self.scenario), self.scenario.task)
        dropped = self._settle(disputes, "sets of copies that disagree")
        disputes = disputed_groups([item for item in given if item.id not in dropped])
        dropped |= self._settle(disputes, "groups in several parts of the given split")
        items = self._with_groups_in_one_part(items)
        if not dp:
            items = self._joined(items)
        return [item for item in items if item.id not in dropped]

    def after_split(self, items: Sequence[Item], parts: Mapping[str, Part]) -> set[str]:
        """The ids to leave out, since they are nearly the same picture as a held-out image.

        Such images remain where groups could not be joined: across a given split, among sites'
        own data, and under differential privacy. `parts` has every image that is used.
        """
        used = [item for item in items if item.id in parts]
        links = self.likeness.pairs(used, self.likeness.recompressed, self.likeness.similar)
        scenes = Clusters(links).sets(used)
        too_large = {crowd[0].id for crowd in crowds(used, scenes)}
        leaks: dict[Location, list[Item]] = defaultdict(list)
        examples: dict[Location, str] = {}
        flattered: list[Item] = []
        for scene in scenes:
            last = max(scene, key=lambda item: PARTS.index(parts[item.id]))
            if not (earlier := [item for item in scene if parts[item.id] != parts[last.id]]):
                continue
            data, key = self._deciding(scene)
            if "keep" in (data.duplicates, data.near_duplicates) or scene[0].id in too_large:
                flattered += scene
            else:
                leaks[key] += earlier
                pair = (f"{i.files[0]} ({parts[i.id]})" for i in (earlier[0], last))
                examples.setdefault(key, " and ".join(pair))
        self._tell_of_twins(flattered, parts)
        training = sum(part == "train" for part in parts.values())
        for key, leaking in leaks.items():
            self._leave_out(key, len(leaking), training, examples[key])
        return {item.id for leaking in leaks.values() for item in leaking}

    def _settle(self, disputes: Iterable[Dispute], what: str) -> set[str]:
        """The ids to drop."""
        by_key = defaultdict(list)
        for dispute in disputes:
            data, key = self._deciding(dispute.members)
            by_key[(*key, "duplicates"), data.duplicates].append(dispute)
        problems: list[Problem] = []
        dropped: set[str] = set()
        for (key, choice), some in by_key.items():
            found = f"{what}: {len(some)}"
            if choice == "error":
                problems += [(key, dispute.cause) for dispute in some[:MOST_SHOWN]]
                problems.append((key, f"{found}; correct the data, or {ADVICE}"))
            elif choice == "keep":
                self.remarks.append(f"{found}, all kept as given; for example, {some[0].cause}")
            elif bound := [dispute for dispute in some if self._spans_units(dispute)]:
                advice = "correct the data, or set it to `keep`"
                problems.append((key, f"{bound[0].cause}; {UNDER_DP}, so {advice}"))
            else:
                gone = {item.id for dispute in some for item in dispute.dropped}
                self.remarks.append(
                    f"{found}; images dropped for it: {len(gone)}; for example, {some[0].cause}"
                )
                dropped |= gone
        if problems:
            raise invalid(problems)
        return dropped

    def _deciding(self, items: Sequence[Item]) -> tuple[Data, Location]:
        """The keys that decide about some items: a site's own, or among sites the scenario's."""
        origin = items[0].origin
        if origin and all(item.origin == origin for item in items):
            return self.sources[origin], ("sites", origin, "data")
        return self.scenario.data, ("data",)

    def _spans_units(self, dispute: Dispute) -> bool:
        if not (dp := self.scenario.privacy.dp):
            return False
        return dp.unit == "image" or len({item.group for item in dispute.members}) > 1

    def _own_group(self, item: Item) -> str:
        """A name for the item's group that no other file has a say in.

        The id of a user's image is its stem only while no stem repeats. So an image without a
        group is named after its pixels, which also puts its copies in its group.
        """
        if has_group(item) or not isinstance(self.sources[item.origin], OwnData):
            return item.group
        own = self.likeness.pictures.get(item.id) or item.columns.get("image", item.id)
        return f"{item.origin}/image-{digest(own)}".removeprefix("/")

    def _with_groups_in_one_part(self, items: Sequence[Item]) -> list[Item]:
        """Make a group that is kept in several given parts one group for each part."""
        parted = {dispute.members[0].group for dispute in disputed_groups(items)}
        return [
            replace(item, group=f"{item.group} ({item.part})")
            if given_part(item) != "train" and (item.group in parted or self.scenario.privacy.dp)
            else item
            for item in items
        ]

    def _joined(self, items: Sequence[Item]) -> list[Item]:
        """Join groups within each source and each given part."""
        likeness, alike = self.likeness, defaultdict(list)
        for item in items:
            alike[item.origin, given_part(item)].append(item)
        regrouped: dict[str, Item] = {}
        for (origin, _), some in alike.items():
            similar: Links = ()
            if self.sources[origin].near_duplicates == "group":
                kinds = likeness.recompressed, likeness.similar, likeness.consecutive
                similar = likeness.pairs(some, *kinds)
            regrouped |= {item.id: item for item in joined(some, likeness.pairs(some), similar)}
        if moved := [item for item in items if regrouped[item.id].group != item.group]:
            into = {regrouped[item.id].group for item in moved}
            other = next(item for item in items if item.group == regrouped[moved[0].id].group)
            self.remarks.append(
                f"copies, near-duplicates and frames of one video are kept together: "
                f"{sum(item.group in into for item in regrouped.values())} images in "
                f"{len(into)} groups, such as {other.files[0]} and {moved[0].files[0]}"
            )
        return [regrouped[item.id] for item in items]

    def _leave_out(self, key: Location, count: int, training: int, example: str) -> None:
        found = f"images that are nearly the same picture as a held-out one: {count}"
        if self.scenario.privacy.dp:
            cause = UNDER_DP
        elif 2 * count > training:
            cause = "without them too little is left to train on"
        else:
            self.remarks.append(f"{found}, all left out of training, such as {example}")
            return
        advice = "give such images one group and one part, or set it to `keep` to accept the leak"
        problem = f"{found}, such as {example}; {cause}, so {advice}"
        raise invalid([((*key, "near_duplicates"), problem)])

    def _tell_of_twins(self, items: Sequence[Item], parts: Mapping[str, Part]) -> None:
        likeness = self.likeness
        by_id = {item.id: item for item in items}
        trained = {likeness.pictures[name]: name for name in by_id if parts[name] == "train"}
        twins = dict(trained)
        for one, other in (*likeness.recompressed, *likeness.similar):
            twins |= {a: trained[b] for a, b in ((one, other), (other, one)) if b in trained}
        tested = [name for name in by_id if parts[name] == "test"]
        if leaked := [name for name in tested if likeness.pictures[name] in twins]:
            twin = by_id[twins[likeness.pictures[leaked[0]]]]
            self.remarks.append(
                f"test images with a copy or near-duplicate in training, which flatters the "
                f"scores: {len(leaked)}, such as {by_id[leaked[0]].files[0]} and {twin.files[0]}"
            )
