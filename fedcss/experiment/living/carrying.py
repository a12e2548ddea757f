"""Fitting new images and arrivals around a finished run's split.

A stratified split depends on all the images, and a site's images are dealt among all its arrivals.
So more data or a later arrival can move images that a finished run has already trained on.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedcss.core.seeds import derive_seed
from fedcss.data.partition import ClientData, Delivery, deliveries_of, places, without
from fedcss.data.source import PARTS, Item, Part
from fedcss.engine.plan import Plan
from fedcss.experiment.running.stored_split import images_in, key_of


def carried(kept: Plan, today: Plan, steps: int) -> Plan:
    """Join two splits: images that `kept` has stay where they are, and others go by `today`.

    A new image of a known group joins that group's part. The first `steps` bring what they brought,
    and the later arrivals share out the labels that have not arrived yet.
    """
    members = replace(kept, scored_only={})
    known = {key_of(item): item for item in images_in(members)}
    parts = {name: part for name, (_, part) in places(kept.client_data).items()}
    relatives: dict[str, list[Item]] = defaultdict(list)
    for item in (*today.catalogue, *images_in(today)):
        if old := known.get(key_of(item)):
            relatives[item.group].append(old)
    client_data = {}
    for name, held in today.client_data.items():
        earlier = kept.client_data.get(name) or ClientData(name, dict.fromkeys(PARTS, ()), ())
        items: dict[Part, list[Item]] = {part: list(earlier.items[part]) for part in PARTS}
        for part in PARTS:
            for item in (item for item in held.items[part] if key_of(item) not in known):
                if not (group := relatives.get(item.group)):
                    items[part].append(item)
                elif len(found := {parts.get(one.id) for one in group}) == 1 and (
                    home := found.pop()
                ):
                    items[home].append(replace(item, group=group[0].group))
        by_id = {p: tuple(sorted(some, key=lambda item: item.id)) for p, some in items.items()}
        done = [
            replace(was, retain=now.retain)
            for was, now in zip(earlier.deliveries, held.deliveries, strict=False)
        ]
        later = _later_deliveries(today, name, by_id["train"], done, steps)
        client_data[name] = ClientData(name, by_id, (*done, *later))
    taken = {i.id for i in images_in(today) if key_of(i) in known or i.group in relatives}
    outside = {name: without(held, taken) for name, held in today.scored_only.items()}
    return replace(today, client_data=client_data, scored_only=outside, public=kept.public)


def _later_deliveries(
    today: Plan, name: str, items: Sequence[Item], done: Sequence[Delivery], steps: int
) -> Iterator[Delivery]:
    """No label of an image arrives twice, and an image without a class arrives once."""
    scenario, site, brought = today.scenario, today.sites[name], defaultdict[str, set[str]](set)
    for delivery in done:
        for image, labelled in delivery.items.items():
            brought[image].update(labelled)
    used = {item.id: brought.get(item.id, set()) & set(item.classes) for item in items}
    waiting = [
        replace(item, classes=tuple(c for c in item.classes if c not in used[item.id]))
        for item in items
        if set(item.classes) - used[item.id] or item.id not in brought
    ]
    later = site.model_copy(update={"arrivals": [a for a in site.arrivals if a.step >= steps]})
    seed = derive_seed((site.data or scenario.data).split.seed, name)
    unit = scenario.privacy.dp.unit if scenario.privacy.dp else None
    for one in deliveries_of(waiting, later, scenario.retain, seed, first_steps(today), unit):
        labels = {i: tuple(c for c in some if c not in used[i]) for i, some in one.items.items()}
        yield replace(one, items=labels)


def first_steps(plan: Plan) -> dict[str, int]:
    """Under disjoint labelling, the step until which an image of each class must wait."""
    disjoint = plan.scenario.labelling == "disjoint"
    return {name: step.index for step in plan.steps for name in step.new if disjoint}


def carrying_problems(old: Plan, today: Plan, joined: Plan) -> Iterator[str]:
    """Name the key and the cause wherever keeping the old split would go against the scenario."""
    steps, firsts = len(old.steps), first_steps(today)
    if old.scenario.labelling != today.scenario.labelling:
        yield f"labelling: was {old.scenario.labelling}"
    placed = set(map(key_of, images_in(today)))
    for name, held in joined.client_data.items():
        key, site, train = (
            f"sites.{name}",
            today.sites[name],
            {i.id: i for i in held.items["train"]},
        )
        if name in old.sites and (changed := _changed_choice(old, today, name)):
            yield f"{key}.{changed}: changes which images the site had; keep it as it was"
            continue
        for now, planned in zip(held.deliveries, today.client_data[name].deliveries, strict=True):
            shown = {label for image in now.items for label in train[image].classes}
            if now.step >= steps:
                if lost := [
                    c for c in now.classes if c not in shown and _brings(planned, c, today)
                ]:
                    yield (
                        f"{key}.arrivals: the images of '{lost[0]}' that step {now.step} would "
                        "bring have been used already; add new images, or leave that class out"
                    )
            elif early := sorted(label for label in shown if firsts.get(label, 0) > now.step):
                yield (
                    f"labelling: with disjoint, images that show '{early[0]}' would have waited "
                    f"for step {firsts[early[0]]}, but {name} trained on them at step {now.step}"
                )
            elif site.share is None and (
                dropped := [train[i] for i in now.items if key_of(train[i]) not in placed]
            ):
                yield (
                    f"data.near_duplicates: {name} trained on {dropped[0].id}, which is now left "
                    "out as a copy of a held-out image; remove that copy, or set this to `keep`"
                )


def _changed_choice(old: Plan, today: Plan, name: str) -> str | None:
    """Find the key that now gives a site, or one of its finished arrivals, other images."""
    was, now = old.sites[name], today.sites[name]
    if was.select != now.select:
        return "select"
    selections = (
        [one.select for one in site.arrivals if one.step < len(old.steps)] for site in (was, now)
    )
    if next(selections) != next(selections):
        return "arrivals.select"
    if not (old.scenario.named_sites or today.scenario.named_sites):
        keys = {"partition", "alpha"}
        same = [p.scenario.model_dump(include={"sites": keys}) for p in (old, today)]
        return None if same[0] == same[1] else "partition"
    if isinstance(was.share, dict) and isinstance(now.share, dict):
        return None if was.share.items() <= now.share.items() else "share"
    return None if was.share == now.share else "share"


def _brings(delivery: Delivery, label: str, plan: Plan) -> bool:
    return any(label in item.classes for item in plan.catalogue if item.id in delivery.items)
