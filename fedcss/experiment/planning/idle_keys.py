"""Keys that change nothing in a run, such as `training.rounds` for a strategy that does not train.

A user who sets such a key expects an effect, so it is refused. If it is only left over from before
another strategy or backbone was picked, it is dropped.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedcss.data.source import source_of
from fedcss.engine.plan import strategy_of
from fedcss.experiment.planning.plugins import plugins_of
from fedcss.experiment.planning.provenance import is_within, leaves
from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.method.statistics.base import FrozenMethod
from fedcss.method.weights.base import WeightsMethod
from fedcss.scenario.schema import Population, Scenario

DEFAULT_AGGREGATORS = {"segmentation": "class_aware", "classification": "fedavg"}
STRATEGY = ("task", "strategy.name")
BACKBONE = (*STRATEGY, "model.backbone", "model.architecture")
AGAINST_FORGETTING = (
    "replay", "loss", "distillation", "feature_distillation", "temperature", "pod", "quantile",
    "confidence", "pooling", "soft_labels", "entropy", "less_forget", "margin", "balanced_rounds",
)  # fmt: skip
"""The keys of the shipped strategies that do nothing before step 1."""
FROM_STEP_ONE = ("training.later", "retain", *(f"strategy.{key}" for key in AGAINST_FORGETTING))


class Idle(NamedTuple):
    """Some keys that change nothing, and why."""

    keys: tuple[str, ...]
    reason: str
    deciders: tuple[str, ...]
    """The keys whose values make these idle."""
    site: str | None = None
    """The site whose own keys these are, if they are not the scenario's."""

    def location(self, key: str) -> tuple[str, ...]:
        """Split one of its dotted keys. A site's name may itself hold a dot."""
        above = ("sites", self.site) if self.site else ()
        return (*above, *key.removeprefix(".".join(above)).lstrip(".").split("."))


def idle_keys(scenario: Scenario) -> dict[str, Idle]:
    """Find each dotted key that is not at its default, and yet has no effect."""
    document = scenario.model_dump(exclude_defaults=True, exclude={"aggregation"})
    aggregation = scenario.aggregation.model_dump(exclude_defaults=True)
    if aggregation != {"name": DEFAULT_AGGREGATORS[scenario.task]}:
        document["aggregation"] = aggregation
    changed = list(leaves(document))
    rules = (*_of_the_strategy(scenario), *_of_privacy(scenario), *_of_the_world(scenario))
    found: dict[str, Idle] = {}
    for rule in (*rules, *_of_the_sites(scenario, rules)):
        for key in rule.keys:
            if any(is_within(leaf, key) for leaf in changed) and not _plug_in_reads(scenario, key):
                found.setdefault(key, rule)
    return found


def _plug_in_reads(scenario: Scenario, key: str) -> bool:
    """A strategy is handed all the settings, so it may use any key that its code names."""
    name, plugins = key.rpartition(".")[2], plugins_of(scenario).values()
    handed_all = (plugin for plugin in plugins if plugin.family.name == "strategy")
    sources = (source for plugin in handed_all for source in plugin.code.sources.values())
    return any(re.search(rf"\.{name}\b", source) for source in sources)


def _of_the_strategy(scenario: Scenario) -> Iterator[Idle]:
    strategy = strategy_of(scenario)
    name = Path(strategy.name).name
    if isinstance(strategy, FrozenMethod):
        network: tuple[str, ...] = ("model.head_width", "model.output_stride", "model.group_norm")
        network += ("model.decoder", "model.adapter", "model.network")
        descent = ("training", "aggregation", "privacy.dp.clip", "privacy.dp.sample_rate")
        yield Idle((*network, *descent), f"{name} trains no network", STRATEGY)
        yield Idle(("retain",), f"{name} reads each arrival once", STRATEGY)
    if isinstance(strategy, WeightsMethod):
        yield from _of_the_network(scenario)
        if not strategy.shares:
            yield Idle(("aggregation",), f"{name} shares no weights", STRATEGY)
    if isinstance(strategy, SegmentationMethod):
        if strategy.loss == "ce":
            noise = ("strategy.noise_std", "strategy.noise_mean")
            yield Idle(noise, "it belongs to the loss san_ce", ("strategy.loss",))
        if strategy.replay and strategy.replay.mixing == "pooled":
            reason = "pooled replay has no fixed part of a batch"
            yield Idle(("strategy.replay.batch_share",), reason, ("strategy.replay.mixing",))
    if _has_one_step(scenario):
        reason = "it acts from step 1, and this run has one step"
        yield Idle(FROM_STEP_ONE, reason, (*STRATEGY, "sites"))


def _of_the_sites(scenario: Scenario, rules: Sequence[Idle]) -> Iterator[Idle]:
    """A training key that is idle in the scenario is idle at a site too."""
    if strategy_of(scenario).pooled:
        rules = [*rules, Idle(("training",), "all the images are pooled at one site", STRATEGY)]
    for site in scenario.own_training:
        for rule in rules:
            keys = (f"sites.{site}.{key}" for key in rule.keys if is_within(key, "training"))
            yield rule._replace(keys=tuple(keys), site=site)


def _of_the_network(scenario: Scenario) -> Iterator[Idle]:
    backbone, training = scenario.model.timm_name, scenario.training
    decoder, deciders = scenario.model.known_decoder, (*BACKBONE, "model.decoder")
    if scenario.model.network:
        yield from _of_an_own_network(scenario)
    elif _is_transformer(backbone) and decoder in (None, "light", "fpn"):
        for_resnets = ("model.output_stride", "model.group_norm", "strategy.twins")
        yield Idle(for_resnets, f"it is for ResNets, and {backbone} is a transformer", deciders)
    if scenario.task == "classification":
        if scenario.model.group_norm == "head":
            yield Idle(("model.group_norm",), "a classifier has no head to normalise", STRATEGY)
        keys = ("model.head_width", "model.output_stride", "training.loss_stride", "training.views")
        others = ("model.decoder", "training.dice_weight")
        yield Idle((*keys, *others), "it is for segmentation", STRATEGY)
        yield Idle(("model.layers",), "a trained classifier reads the last layer alone", STRATEGY)
        return
    if decoder not in (None, "light"):
        yield Idle(("model.layers",), f"the decoder {decoder} picks its own stages", deciders)
    if decoder != "deeplabv3":
        yield Idle(("model.output_stride",), "it is for the decoder deeplabv3", deciders)
    if all(training.at(step).encoder_rate_factor != 0 for step in (0, 1)):
        rates = ("training.encoder_rate_factor", "training.later.encoder_rate_factor")
        yield Idle(("training.views",), "it is for a frozen encoder", rates)
    if training.frozen_throughout() and training.views == 1:
        reason = "a frozen encoder with training.views: 1 sees each image only as it is"
        copies = ("training.views", "training.encoder_rate_factor")
        yield Idle(("training.augmentations",), reason, copies)


def _of_an_own_network(scenario: Scenario) -> Iterator[Idle]:
    model, reason = scenario.model, "model.network takes the place of the backbone"
    keys = ("model.backbone", "model.architecture", "model.pretrained", "model.output_stride")
    yield Idle(keys, reason, ("model.network",))
    if not model.decoder:
        keys_of_heads = ["model.head_width", "model.layers"]
        if model.group_norm == "head":
            keys_of_heads.append("model.group_norm")
        reason = "no decoder follows model.network"
        yield Idle(tuple(keys_of_heads), reason, ("model.network", "model.decoder"))


def _is_transformer(backbone: str) -> bool:
    """Go by the name, so that `check` need not import timm. A hybrid has BatchNorm too."""
    return bool(re.match(r"(test_)?vit(?!.*_r\d|.*resnet|amin)", backbone))


def _of_privacy(scenario: Scenario) -> Iterator[Idle]:
    if not (dp := scenario.privacy.dp):
        return
    if dp.unit == "site":
        rates = ("privacy.dp.sample_rate", "privacy.dp.replay_rate")
        yield Idle(rates, "no image is sampled where the unit is the site", ("privacy.dp.unit",))
    else:
        mixing = ("strategy.replay.mixing", "strategy.replay.batch_share")
        yield Idle(mixing, "under privacy.dp, batches are drawn by unit", ("privacy.dp",))
    reason = "under privacy.dp, every site weighs the same"
    yield Idle(("aggregation.weighting",), reason, ("privacy.dp",))
    if not strategy_of(scenario).keeps:
        reason = "this run has no replay"
        yield Idle(("privacy.dp.replay_rate",), reason, (*STRATEGY, "strategy.replay"))
    if scenario.strategy.name == "gmm":
        mixture = ("strategy.components", "strategy.learn_weights")
        yield Idle(mixture, "under privacy.dp, gmm fits one Gaussian", ("privacy.dp",))
    if scenario.strategy.name == "lda":
        yield Idle(("strategy.small_class_bonus",), "noisy means get no bonus", ("privacy.dp",))


def _of_the_world(scenario: Scenario) -> Iterator[Idle]:
    if scenario.task == "classification":
        yield Idle(("labelling", "data.ignore"), "it is for segmentation", ("task",))
    if source_of(scenario).embedded:
        keys = ("model.backbone", "model.architecture", "model.layers", "data.image_size")
        yield Idle(keys, "the data are embeddings, which need no backbone", ("data.embeddings",))
    if scenario.model.whitening and scenario.model.whitening.file:
        reason = "the file has its own number of components"
        yield Idle(("model.whitening.components",), reason, ("model.whitening.file",))
    if not scenario.evaluation.corruptions:
        reason = "evaluation.corruptions names no corruption"
        yield Idle(("evaluation.severities",), reason, ("evaluation.corruptions",))
    if isinstance(scenario.sites, Population) and scenario.sites.partition == "iid":
        yield Idle(("sites.alpha",), "it is for the partition dirichlet", ("sites.partition",))
    if scenario.data.split.folds:
        yield Idle(("data.split.test",), "each fold is a test part", ("data.split.folds",))
    if isinstance(scenario.sites, Population) and scenario.order_seed is not None:
        yield Idle(("sites.order_seed",), "order_seed takes its place", ("order_seed",))
    if _arrives_at_once(scenario):
        yield Idle(("order_seed",), "every class arrives at step 0", ("sites",))
    for name in (name for name in scenario.external_sites if "." not in name):
        unused = tuple(f"sites.{name}.{key}" for key in ("arrivals", "joins", "leaves", "training"))
        yield Idle(unused, "an external site never takes part", (f"sites.{name}.role",))


def _has_one_step(scenario: Scenario) -> bool:
    return strategy_of(scenario).pooled or _arrives_at_once(scenario)


def _arrives_at_once(scenario: Scenario) -> bool:
    if isinstance(scenario.sites, Population):
        return scenario.sites.protocol is None
    members = (site for site in scenario.sites.values() if not site.external)
    return {arrival.step for site in members for arrival in site.arrivals} == {0}
