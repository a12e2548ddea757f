"""What an external site is scored on: its own images, less those that the federation has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fedcss.core.labels import BACKGROUND
from fedcss.data.layouts.layout import some
from fedcss.data.partition import ClientData, external_images
from fedcss.data.source import Item
from fedcss.engine.plan import source_for
from fedcss.experiment.planning.allotment import Allotment, count_unused
from fedcss.experiment.planning.overlap import Collection, Overlap, overlaps
from fedcss.experiment.planning.sources import as_named, key_of, sources_of, users_of
from fedcss.experiment.planning.survey import Survey
from fedcss.scenario.options import Location, invalid
from fedcss.scenario.schema import Scenario, Site


def with_external(
    allotment: Allotment,
    scenario: Scenario,
    sites: Mapping[str, Site],
    classes: Sequence[str],
    surveys: Mapping[str, Survey],
) -> Allotment:
    """Add the external ones among `sites` to an allotment. Their images cease to be public."""
    parts = (items for held in allotment.client_data.values() for items in held.items.values())
    inside, remarks = [item for items in parts for item in items], list(allotment.remarks)
    taken, shared = {item.id for item in inside}, {item.origin for item in allotment.catalogue}
    outside: dict[str, list[Item]] = {}
    added: list[Item] = []
    for origin, source in sources_of(scenario, scenario.external_sites).items():
        if origin in shared:
            items = [item for item in (*inside, *allotment.spare) if item.origin == origin]
        else:
            items, spellings = as_named(surveys[origin], source, scenario.task, classes)
            added += items
            remarks += spellings
        outside |= external_images(items, users_of(sites, origin), taken, source.split.seed)
    theirs = {item.id: item for items in outside.values() for item in items}
    public = tuple(item for item in allotment.public if item.id not in theirs)
    used = sorted((*inside, *public), key=lambda item: item.id)
    seen, external = Collection(used, source_for(scenario), surveys), {}
    for name in scenario.external_sites:
        found = overlaps(replace(seen, items=outside[name]), seen, scenario.task)
        tested = _ExternalSite(name, scenario, remarks).test_images(outside[name], found, classes)
        external[name] = ClientData(name, {"train": (), "validation": (), "test": tested}, ())
    return replace(
        allotment,
        public=public,
        unheld=count_unused((*allotment.spare, *added), (*used, *theirs.values()), surveys),
        remarks=remarks,
        catalogue=(*allotment.catalogue, *added),
        external=external,
    )


def unknown_classes(
    items: Sequence[Item], classes: Sequence[str], whose: str, renaming: str
) -> list[str]:
    """Remark on the classes that some images show and a model lacks.

    Raises a ValueError if it lacks them all. `renaming` shows how to rename `{old}` to `{new}`.
    """
    shown = {name for item in items for name in item.classes}
    if not (strangers := some([repr(name) for name in shown - {*classes}])):
        return []
    if shown.isdisjoint(classes):
        known = [name for name in classes if name != BACKGROUND]
        raise ValueError(
            f"none of the classes of {whose} ({strangers}) is among the run's ({some(known)}); "
            f"say which is which, as in {renaming.format(old=min(shown), new=known[0])}"
        )
    fate = "count as background" if BACKGROUND in classes else "are not scored"
    return [f"classes of {whose} that the run lacks, and that {fate}: {strangers}"]


@dataclass(frozen=True)
class _ExternalSite:
    """An external site's images, checked. Only they are ever left out, so training is untouched.

    Its methods raise a validation error, with the problem at the key that settles it.
    """

    name: str
    scenario: Scenario
    remarks: list[str]
    """What the user should know is appended to this."""

    def test_images(
        self, items: Sequence[Item], seen: Sequence[Overlap], classes: Sequence[str]
    ) -> tuple[Item, ...]:
        """`seen` has those of the items that are related to an image of another site."""
        if not items:
            raise invalid([(("sites", self.name), "this external site holds no image")])
        try:
            self.remarks.extend(unknown_classes(items, classes, self.name, "{{{old!r}: {new!r}}}"))
        except ValueError as error:
            raise invalid([((*self._key, "rename"), str(error))]) from None
        gone = self._leaks(seen)
        if len(gone) == len(items):
            cause = f"the other sites have seen all of its images; for example, {seen[0]}"
            raise invalid([(("sites", self.name), cause)])
        return tuple(sorted((i for i in items if i.id not in gone), key=lambda item: item.id))

    @property
    def _key(self) -> Location:
        return key_of(self.name if self.name in self.scenario.own_data else "")

    def _leaks(self, seen: Sequence[Overlap]) -> set[str]:
        """The ids to leave out, as `duplicates` and `near_duplicates` of the site's data say."""
        data = self.scenario.own_data.get(self.name, self.scenario.data)
        found = f"images of the external site {self.name} that another site has seen"
        if data.duplicates == "error" and (
            copies := [o for o in seen if o.relation == "a copy of"]
        ):
            cause = (
                f"{found}: {len(copies)}; for example, {copies[0]}; remove them, or set it to "
                "`drop` to leave them out of the site's scores, or to `keep` to accept the leak"
            )
            raise invalid([((*self._key, "duplicates"), cause)])

        def is_kept(one: Overlap) -> bool:
            alike = one.relation == "nearly the same picture as"
            return data.duplicates == "keep" or (alike and data.near_duplicates == "keep")

        kept, gone = [o for o in seen if is_kept(o)], [o for o in seen if not is_kept(o)]
        for these, fate in ((kept, "kept, which flatters"), (gone, "all left out of")):
            if these:
                self.remarks.append(
                    f"{found}: {len(these)}, {fate} its scores; for example, {these[0]}"
                )
        return {one.item.id for one in gone}
