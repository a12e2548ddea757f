"""Methods and series under the names that a paper would give them, such as "PLOP + SinGAN replay".

Only a run's stored files are read, so that no plug-in has to be run or even installed.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from fedcss.report.result import Result
from fedcss.report.traffic import Traffic
from fedcss.scenario.document import spell
from fedcss.scenario.settings import Model

SHIPPED = {
    "finetune": "Fine-tuning", "joint": "Joint training", "local": "Local training", "lwf": "LwF",
    "ilt": "ILT", "mib": "MiB", "plop": "PLOP", "rcil": "RCIL", "acs": "ACS", "fbl": "FBL",
    "sure": "Sure", "ridge": "Ridge", "gmm": "GMM", "ncm": "NCM", "lda": "LDA", "icarl": "iCaRL",
    "end2end": "End2End", "ucir": "UCIR", "dr": "DR",
    "singan": "SinGAN", "gpnn": "GPNN", "sindiffusion": "SinDiffusion", "exemplars": "exemplar",
    "class_aware": "class-aware FedAvg", "fedavg": "FedAvg", "fedprox": "FedProx",
    "fedavgm": "FedAvgM", "fedadam": "FedAdam", "fedbn": "FedBN", "median": "median",
    "trimmed_mean": "trimmed mean",
    "deeplabv3": "DeepLabV3", "unet": "U-Net", "fpn": "FPN", "segformer": "SegFormer",
    "light": "light head", "lora": "LoRA",
}  # fmt: skip
"""The usual spelling of the names that fedcss ships. Any other is called by its class's name."""
IN_THE_METHOD = ("strategy.name", "strategy.replay.generator", "strategy.loss")
NAMED_ALREADY = (
    *IN_THE_METHOD, "aggregation.name", "model.backbone", "model.architecture", "model.decoder",
    "model.network.name", "model.adapter.name", "privacy.dp.epsilon",
    "privacy.secure_aggregation",
)  # fmt: skip
"""The keys whose values a series' title shows in words of their own."""
MOST_SETTINGS = 3
"""If more keys than this differ below one swept key, the title does not list them."""


def title_of(result: Result, key: str) -> str:
    """Name what a key such as `strategy.name` picks. The text is empty if it picks nothing."""
    name = result.setting(key) or ""
    last_part = re.split("[.:]", PurePath(name).name.removesuffix(".py"))[-1]
    if name in SHIPPED or not last_part.islower():
        return SHIPPED.get(name, last_part)
    return result.method(key).get("title", last_part)


def method_title(result: Result) -> str:
    """Name a run's strategy, with the replay and the loss that were added to it."""
    parts = [title_of(result, "strategy.name")]
    if len(result.steps) > 1:  # Neither acts in a single step.
        if generator := title_of(result, "strategy.replay.generator"):
            parts.append(f"{generator} replay")
        if result.setting("strategy.loss") == "san_ce":
            parts.append("SAN-CE")
    return " + ".join(parts)


def backbone_title(result: Result) -> str:
    """Name a run's backbone. A weights file is named without its folder."""
    return PurePath(result.setting("model.backbone")).name


def decoder_title(result: Result) -> str:
    """Name a run's decoder, as far as its scenario tells which it is."""
    keys = result.setting("model")
    if result.summary["task"] != "segmentation" or keys.get("network"):
        return title_of(result, "model.decoder")
    return SHIPPED.get(Model.model_construct(**keys).known_decoder or "", "")


def series_titles(series: Mapping[str, Result]) -> dict[str, str]:
    """Give each series its method's name, and then in words what tells it from the others."""
    titles = {name: method_title(run) for name, run in series.items()}
    split = {name: re.split(r"\+(?=[\w.]+=)", name) for name in series}
    changes = {name: dict(one.split("=", 1) for one in parts[1:]) for name, parts in split.items()}
    keys = dict.fromkeys(key for changed in changes.values() for key in changed)
    groups = {group for run in series.values() for group in run.scenario}
    swept = [key for key in keys if key.partition(".")[0] in groups]
    settings = {leaf: one for key in swept for leaf, one in _settings_below(key, series).items()}
    scenarios = {name: parts[0] for name, parts in split.items()}
    for facet in (*_main_choices(series), *settings.values(), scenarios):
        if len(set(facet.values())) > 1:
            titles = _extended(titles, facet)
    for key in (key for key in keys if key not in swept):  # The names of a sweep's named cases.
        cases = {name: f"{key} {own[key]}" for name, own in changes.items() if key in own}
        if len(set(_extended(titles, cases).values())) > len(set(titles.values())):
            titles = _extended(titles, cases)
    taken = Counter(titles.values())
    return _extended(titles, {name: name for name, title in titles.items() if taken[title] > 1})


def in_words(key: str, value: Any) -> str:
    """Write a setting as `head width 64`, `learn weights on` or `no whitening`."""
    subject = key.removesuffix(".name").rpartition(".")[2].replace("_", " ")
    if isinstance(value, bool):
        return f"{subject} {'on' if value else 'off'}"
    if value is None:
        return f"no {subject}"
    if isinstance(value, str) and PurePath(value).is_absolute():
        value = PurePath(value).name
    return f"{subject} {value:g}" if isinstance(value, float) else f"{subject} {spell(value)}"


def _main_choices(series: Mapping[str, Result]) -> Iterator[dict[str, str]]:
    """Yield the choices that a title shows wherever they differ, whatever the runs are called."""
    networks = {name: run for name, run in series.items() if Traffic(run).trains_network}
    yield {
        name: title_of(run, "model.network.name") or backbone_title(run)
        for name, run in series.items()
    }
    yield {name: decoder_title(run) for name, run in networks.items()}
    yield {name: title_of(run, "model.adapter.name") for name, run in networks.items()}
    sharing = {name: run for name, run in networks.items() if Traffic(run).joins_weights}
    yield {name: title_of(run, "aggregation.name") for name, run in sharing.items()}
    yield {name: _privacy(run) for name, run in series.items()}


def _privacy(result: Result) -> str:
    parts = []
    if result.setting("privacy.dp"):
        epsilon = result.setting("privacy.dp.epsilon")
        parts.append(f"ε = {epsilon:g}" if epsilon else "DP")
    if result.setting("privacy.secure_aggregation"):
        parts.append("secure aggregation")
    return ", ".join(parts)


def _extended(titles: Mapping[str, str], words: Mapping[str, str]) -> dict[str, str]:
    return {
        name: ", ".join(filter(None, (title, words.get(name)))) for name, title in titles.items()
    }


def _settings_below(key: str, series: Mapping[str, Result]) -> dict[str, dict[str, str]]:
    """Put into words each key at or below one key that differs among the series that have it.

    Where the key picks a method, options that differ only with the method are its defaults.
    """
    picked = {name: run.setting(f"{key}.name") for name, run in series.items()}
    facets: dict[str, dict[str, str]] = {}
    for name, run in series.items():
        for leaf, value in _leaves(key, run.setting(key)):
            if leaf not in NAMED_ALREADY and (value is not None or not leaf.startswith("strategy")):
                facets.setdefault(leaf, {})[name] = in_words(leaf, value)
    differing = {
        leaf: facet
        for leaf, facet in facets.items()
        if len({(picked[n], facet[n]) for n in facet}) > len({picked[n] for n in facet})
    }
    return differing if len(differing) <= MOST_SETTINGS else {}


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _leaves(f"{key}.{name}", inner)
    else:
        yield key, value
