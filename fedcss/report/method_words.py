"""A run's method and options in sentences, from which a paper's methods section can start."""

from collections.abc import Iterator, Mapping
from typing import Any

from fedcss.report.names import backbone_title, decoder_title, in_words, title_of
from fedcss.report.result import Result
from fedcss.report.traffic import Traffic

OPTIMIZERS = {"adamw": "AdamW", "sgd": "SGD with Nesterov momentum"}
UNSET: tuple[object, ...] = (None, [], {})
SAID_ELSEWHERE = ("replay", "loss", "noise_std", "noise_mean")
"""The keys of a strategy that have sentences of their own."""


def method_in_words(result: Result) -> list[str]:
    """Write a paragraph each on the strategy, the network, its training, and the data."""
    paragraphs = _strategy(result), _network(result), _training(result), _data(result)
    return [text for sentences in paragraphs if (text := " ".join(sentences))]


def introduction(result: Result, role: str, key: str, skipped: tuple[str, ...] = ()) -> str:
    """Say which method a key picks, what its class says of itself, and which options it had."""
    sentences = [f"The {role} is {title_of(result, key)}."]
    if about := result.method(key).get("about"):
        sentences.append(about)
    group, _, picking = key.rpartition(".")
    if options := _options(result.setting(group), (picking, *skipped)):
        sentences.append(f"Its options: {options}.")
    return " ".join(sentences)


def _options(keys: Mapping[str, Any], skipped: tuple[str, ...] = ("name",)) -> str:
    given = (pair for pair in keys.items() if pair[0] not in skipped and pair[1] not in UNSET)
    return ", ".join(
        _with_options(key, value) if isinstance(value, Mapping) else in_words(key, value)
        for key, value in given
    )


def _with_options(title: str, keys: Mapping[str, Any]) -> str:
    return f"{title} ({options})" if (options := _options(keys)) else title


def _strategy(result: Result) -> Iterator[str]:
    yield introduction(result, "strategy", "strategy.name", SAID_ELSEWHERE)
    if len(result.steps) > 1 and result.setting("strategy.loss") == "san_ce":
        mean, std = (result.setting(f"strategy.noise_{key}") for key in ("mean", "std"))
        yield f"From step 1, SAN-CE perturbs the logits with noise of mean {mean:g} and SD {std:g}."
    if result.setting("retain"):
        yield "Sites keep their training images after their step."
    if dp := result.setting("privacy.dp"):
        strength = f"ε = {dp['epsilon']:g}" if dp["epsilon"] else "a fixed noise"
        yield f"Differential privacy protects one {dp['unit']}, with {strength}."
    if result.setting("privacy.secure_aggregation"):
        yield "The server sees only the sum of the sites' uploads."


def _network(result: Result) -> Iterator[str]:
    if result.setting("data.embeddings"):
        yield "The data are embeddings, so there is no backbone."
        return
    size = result.setting("data.image_size")
    height, width = size if isinstance(size, list) else (size, size)
    images = f"images of {height} by {width} pixels"
    start = "pretrained" if result.setting("model.pretrained") else "with random weights"
    trained = Traffic(result).trains_network
    if result.setting("model.network"):
        yield f"{introduction(result, 'network', 'model.network.name')} It works on {images}."
    elif trained:
        yield f"The network's encoder is {backbone_title(result)}, {start}, on {images}."
    else:
        yield f"Features come from a frozen {backbone_title(result)}, {start}, on {images}."
    if trained and (decoder := decoder_title(result)):
        yield f"Its decoder: {decoder}."
    if adapter := result.setting("model.adapter"):
        named = _with_options(title_of(result, "model.adapter.name"), adapter)
        yield f"Only the head and an adapter, {named}, are trained and sent."
    if whitening := result.setting("model.whitening"):
        components = "" if whitening.get("file") else f" to {whitening['components']} components"
        yield f"The features are whitened{components}, as fitted on public images."


def _training(result: Result) -> Iterator[str]:
    if not (traffic := Traffic(result)).trains_network:
        return
    keys = result.setting("training")
    work = f"{keys['epochs']:g} epochs" if keys["epochs"] else f"{keys['updates'] or 20} updates"
    yield (
        f"A step has {keys['rounds']} round{'s' * (keys['rounds'] > 1)} of {work} at each site, "
        f"by {OPTIMIZERS[keys['optimizer']]} on batches of {keys['batch_size']}, with a learning "
        f"rate that starts at {keys['learning_rate']:g}."
    )
    if (factor := keys["encoder_rate_factor"]) is not None:
        yield (
            f"The encoder learns {factor:g} times as fast." if factor else "The encoder is frozen."
        )
    if len(result.steps) > 1 and (later := _options(keys["later"])):
        yield f"After step 0: {later}."
    if gamma := keys.get("focal_gamma"):
        yield f"The cross-entropy is the focal loss, with the exponent {gamma:g}."
    if weight := keys.get("dice_weight"):
        yield f"A soft Dice loss is added, with the weight {weight:g}."
    *others, last = _augmentations(keys)
    yield f"Images are augmented by {', '.join(others)} and {last}."
    sites = result.scenario["sites"]
    for site, own in sites.items():
        if isinstance(own, Mapping) and own.get("training"):
            yield f"{site} has its own settings: {_options(own['training'])}."
    if traffic.joins_weights:
        yield introduction(result, "aggregation rule", "aggregation.name")


def _augmentations(training: Mapping[str, Any]) -> Iterator[str]:
    yield "random crops"
    yield "flips in both directions" if training.get("flips") == "both" else "horizontal flips"
    for one in training.get("augmentations") or ():
        yield _with_options(one["name"], one)


def _data(result: Result) -> Iterator[str]:
    split = result.setting("data.split")
    unit = "patient, lesion or video" if result.summary.get("grouped") else "image"
    if result.summary.get("grouped") is None:
        unit = "group"
    if result.fold is not None:
        yield f"This is fold {result.fold} of a {split['folds']}-fold cross-validation by {unit}."
    else:
        yield (
            f"Unless the data bring their own split, {split['test']:.0%} are set aside for testing "
            f"and {split['validation']:.0%} for validation, by {unit}."
        )
    if "order" in result.seeds:
        yield f"The order of the classes is shuffled, with the seed {result.seeds['order']}."
    sample, dropout = (result.setting(f"participation.{key}") for key in ("sample", "dropout"))
    if sample < 1 or dropout:
        yield f"Each round asks {sample:.0%} of the sites, of which {dropout:.0%} fail on average."
