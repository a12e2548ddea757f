"""The model of a method of statistics without one site, from the other sites' stored uploads."""

from collections.abc import Iterator

from fedcss.core.payloads import Arrays, prefixed, under
from fedcss.device import within
from fedcss.engine.plan import masks_statistics, strategy_of
from fedcss.experiment.living.agreement import have_the_same_images
from fedcss.experiment.living.seeding import Inheritance
from fedcss.method.extras import ExtendedServer
from fedcss.method.records import UploadRecord
from fedcss.method.statistics.base import WHITENING
from fedcss.scenario.settings import Participation
from fedcss.store.checksums import is_intact


def obstacle(inheritance: Inheritance) -> str | None:
    """Say why the other sites would have sent something else without the site, if they would."""
    old, new = inheritance.original.plan, inheritance.plan
    scenario, strategy = new.scenario, strategy_of(new.scenario)
    received = strategy.receives(scenario)
    if masks_statistics(scenario):
        return "the server was shown only totals over the sites, and has no site's own sums"
    if (
        strategy.keeps
        or strategy.defines("extra_downloads", "personalise")
        or strategy.overrides("prepare")
        or any(strategy.rounds(scenario, step) > 1 for step in new.steps)
        or (received and not all(one.startswith(WHITENING) for one in received.fields.values()))
    ):
        return "what a site sends depends on the model, and so on the other sites"
    if old.steps != new.steps and (
        strategy.overrides("client") or strategy.defines("extra_uploads")
    ):
        return "the steps or the classes change, and the plug-in's sites may go by them"
    if scenario.participation != Participation():
        return "other sites would have been sampled, or have dropped out"
    if scenario.evaluation.every:
        return "evaluation.every scores the models within the steps"
    if not all(have_the_same_images(old, new, *pair) for pair in inheritance.steps.items()):
        return "the other sites' images would have arrived otherwise"
    return inheritance.original.lacks(max(inheritance.steps) + 1, new) or _lost(inheritance)


def models(inheritance: Inheritance) -> Iterator[Arrays]:
    """Yield the server's model after each step, as it joins the uploads again in site order."""
    original, plan = inheritance.original, inheritance.plan
    strategy = strategy_of(plan.scenario)
    server, record = (
        ExtendedServer(strategy, plan.scenario),
        UploadRecord(strategy, original.folder),
    )
    model = prefixed(WHITENING, under(WHITENING, original.model_after(0)))
    for was, now in inheritance.steps.items():
        uploads = (
            payload
            for site in plan.sites
            for payload in record.read(was, 0, original.plan.clients.index(site), site)
        )
        with within(plan.scenario.resources):
            model = server.aggregate(
                server.grow(model, plan.steps[now]), uploads, plan.steps[now], 0
            )
        yield model


def _lost(inheritance: Inheritance) -> str | None:
    """Find an upload that the run's messages list, and that its record no longer has."""
    original = inheritance.original
    record = UploadRecord(strategy_of(original.plan.scenario), original.folder)
    for step in inheritance.steps:
        for message in (one for entry in original.records[step].entries for one in entry.messages):
            if message.sender in inheritance.plan.sites and message.kind != "evaluation":
                client = original.plan.clients.index(message.sender)
                if not is_intact(path := record.file(step, 0, client, message.kind)):
                    return f"{path} is missing or damaged"
    return None
