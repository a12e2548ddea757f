"""Whether a scenario's network works with its task, strategy and image size."""

from fedcss.core.seeds import file_digest
from fedcss.core.sizes import sides
from fedcss.engine.plan import Plan, strategy_of
from fedcss.method.statistics.base import FrozenMethod
from fedcss.method.weights.base import WeightsMethod
from fedcss.scenario.settings import Settings

DEMO_BACKBONE, LARGEST_DEMO = "test_resnet", 256


def try_networks(plan: Plan) -> int:
    """The values that training keeps for each image. Raises an InputError if a network fails."""
    scenario, strategy = plan.scenario, strategy_of(plan.scenario)
    model, size = scenario.model, scenario.data.image_size
    if plan.source.embedded or _known_to_work(scenario):
        if strategy.overrides("check"):
            strategy.check(scenario)
        return 0

    from fedcss.method.weights.trial import try_additions, try_training
    from fedcss.models.backbones import check_backbone
    from fedcss.models.trial import try_extractor, try_weights

    check_backbone(model)
    kept_values = 0
    if isinstance(strategy, WeightsMethod):
        kept_values = try_training(strategy, scenario, plan.steps)
        if strategy.overrides("build", "before_round"):
            try_additions(strategy, scenario, plan.steps)
    elif isinstance(strategy, FrozenMethod):
        try_extractor(model, size, patches=scenario.task == "segmentation")
    if not model.network:
        try_weights(model, size, file_digest(model.file) if model.file else None)
    strategy.check(scenario)
    return kept_values


def _known_to_work(settings: Settings) -> bool:
    """The demos' network works with every strategy, so checking a demo need not import torch."""
    model = settings.model
    return (
        model.backbone == DEMO_BACKBONE
        and max(sides(settings.data.image_size)) <= LARGEST_DEMO
        and not (model.network or model.decoder or model.adapter)
        and not (model.pretrained or settings.privacy.dp)
        and not strategy_of(settings).overrides("build", "before_round")
    )
