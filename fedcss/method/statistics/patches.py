"""Segmentation from sums over patches: the site half and the predictor of `ridge`.

The class `all` sums every patch of a frame, once, when the frame first arrives. A lesion's class
sums the patches that it covers by more than half. The background is what is left of `all`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedcss.core.labels import ALL, BACKGROUND, IGNORE, class_key
from fedcss.core.payloads import Arrays, Payload, by_class, flatten
from fedcss.core.seeds import derive_seed
from fedcss.data.view import Example, View
from fedcss.learning.device import device
from fedcss.learning.extractors import PatchExtractor, expand, random_projection
from fedcss.learning.moments import Linear, moments
from fedcss.learning.network import INFERENCE_BATCH, Applied
from fedcss.learning.pseudo_labels import top_class
from fedcss.learning.segmenter import enlarge
from fedcss.method.pixels import label_maps_of
from fedcss.method.protocol import Predictor, SiteHalf, Turn
from fedcss.method.statistics import units
from fedcss.method.statistics.base import FrozenMethod
from fedcss.method.statistics.features import extractor_of, features_of
from fedcss.method.statistics.halves import solved, spread_out
from fedcss.privacy.min_count import releasable, withhold_small_classes
from fedcss.scenario.settings import Settings
from fedcss.store.arrays import load_arrays, save_arrays

CHUNK = 16
SUMS = ("counts", "sums", "products")


def projection(settings: Settings, features: int, width: int) -> Tensor:
    return random_projection(features, width, derive_seed(settings.seed, "projection")).to(device())


class PatchSite(SiteHalf):
    """A frame's weight is spread over its patches."""

    def __init__(self, method: FrozenMethod, turn: Turn, width: int) -> None:
        self.method, self.turn, self.width = method, turn, width
        self.seen = units.counted(turn)

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        turn, own = self.turn, self.turn.scratch / "sums.safetensors"
        if not turn.view.labelled:
            return None
        view, names = self._releasable()
        if round_index:
            return self._hand_over(view, model, load_arrays(own)) if own.is_file() else None
        units.note_counted(turn, [example.item.id for example in view.examples])
        payload = self._summed(view, names, None)
        if self.method.rounds(turn.settings, turn.step) > 1:
            least = turn.settings.privacy.min_count
            save_arrays(own, withhold_small_classes(payload.arrays, payload.groups or {}, least))
        return payload

    def _hand_over(self, view: View, model: Arrays, own: Arrays) -> Payload | None:
        """The teacher lacks this site's own sums, which call those very patches background."""
        turn = self.turn
        foreign = [name for name in turn.step.new if name not in (BACKGROUND, *view.labelled)]
        others = {name: array - own.get(name, 0) for name, array in model.items()}
        teacher = self.method.predictor(turn.settings, others, turn.step.classes)
        fresh = view.take([at for at, one in enumerate(view.examples) if self._is_fresh(one)])
        return self._summed(fresh, foreign, teacher) if foreign else None

    def _summed(self, view: View, names: Sequence[str], teacher: Predictor | None) -> Payload:
        settings, weights = self.turn.settings, units.unit_weights(self.turn, view)
        totals = {name: self._nothing() for name in names}
        groups: dict[str, set[str]] = {name: set() for name in names}
        for chunk, shares in zip(view.chunks(CHUNK), weights.split(CHUNK), strict=False):
            tokens = features_of(chunk, settings, PatchExtractor)
            features = expand(tokens, projection(settings, tokens.shape[-1], self.width))
            members = self._members(chunk, names, features.shape[1], teacher)
            for name, sums in _sums(features, shares, members, bool(self.turn.mechanism)):
                totals[name] = {field: a.add_(sums[field]) for field, a in totals[name].items()}
                shown = zip(chunk.examples, members[name].flatten(1).any(1), strict=True)
                groups[name] |= {example.item.group for example, present in shown if present}
        arrays = flatten({class_key(name): sums for name, sums in totals.items()})
        return Payload("moments", arrays, {name: len(some) for name, some in groups.items()})

    def _members(
        self, view: View, names: Sequence[str], side: int, teacher: Predictor | None
    ) -> Arrays:
        """The patches of each sum. A withheld class's are in none, not even the background."""
        classes, labels = self.turn.step.classes, label_maps_of(view, self.turn.step.classes)

        def covered(maps: Tensor, name: str) -> Tensor:
            return F.adaptive_avg_pool2d((maps == classes.index(name)).float(), side) > 0.5

        if teacher:
            guesses = torch.cat([top_class(scores).cpu() for scores in teacher.scores(view)])
            return {name: covered(guesses * (labels == 0), name) for name in names}
        members = {name: covered(labels, name) for name in view.labelled}
        usable = F.adaptive_avg_pool2d((labels == IGNORE).float(), side) <= 0.5
        for name in members.keys() - set(names):
            usable &= ~members.pop(name)
        fresh = torch.tensor([self._is_fresh(example) for example in view.examples])
        return members | ({ALL: usable & fresh[:, None, None]} if ALL in names else {})

    def _releasable(self) -> tuple[View, list[str]]:
        """The frames to sum, and the sums to send. Too few new frames are left out altogether."""
        view, least = self.turn.view, self.turn.settings.privacy.min_count
        if self.turn.mechanism:
            return view, [ALL, *view.labelled]
        if len({one.item.group for one in view.examples if self._is_fresh(one)}) >= least:
            return view, [ALL, *releasable(view.group_counts(), least)]
        view = view.take([at for at, one in enumerate(view.examples) if not self._is_fresh(one)])
        return view, releasable(view.group_counts(), least)

    def _is_fresh(self, example: Example) -> bool:
        return example.item.id not in self.seen

    def _nothing(self) -> Arrays:
        sums = moments(torch.empty(0, self.width), torch.empty(0), SUMS)
        return sums | {"frames": sums["counts"].clone()}


def _sums(
    features: Tensor, weights: Tensor, members: Arrays, bounded: bool
) -> Iterator[tuple[str, Arrays]]:
    """`frames` counts those behind a sum. If `bounded`, each is shared among its lesions."""
    patches = (weights / features.shape[1:3].numel())[:, None, None].expand(features.shape[:3])
    shown = {name: inside.flatten(1).any(1).double() for name, inside in members.items()}
    lesions = sum((one for name, one in shown.items() if name != ALL), torch.zeros(1)).clamp_min(1)
    for name, inside in members.items():
        frames = weights @ (shown[name] / lesions if bounded and name != ALL else shown[name])
        yield name, moments(features[inside], patches[inside], SUMS) | {"frames": frames[None]}


class PatchPredictor(Predictor):
    def __init__(
        self,
        settings: Settings,
        model: Arrays,
        classes: Sequence[str],
        fit: Callable[[Sequence[Arrays]], Linear],
    ) -> None:
        self.settings, self.classes, self.fit = settings, classes, fit
        self.summaries = {key: one for key, one in by_class(model).items() if one["counts"] > 1e-9}
        lesions = [at for at, name in enumerate(classes) if class_key(name) in self.summaries]
        self.known = [0, *lesions] if class_key(ALL) in self.summaries else []

    @cached_property
    def head(self) -> Linear:
        lesions = [self.summaries[class_key(self.classes[at])] for at in self.known[1:]]
        everything = self.summaries[class_key(ALL)]

        def solve() -> Linear:
            rest = {f: everything[f].double() - sum(c[f].double() for c in lesions) for f in SUMS}
            fitted = self.fit([rest, *lesions])
            return Linear(fitted.weights.float().to(device()), fitted.biases.float().to(device()))

        return solved(self.settings, [everything, *lesions], solve)

    def apply(self, tokens: Tensor, side: int) -> Tensor:
        """Scores are smoothed over neighbouring patches, and then enlarged."""
        if not self.known:
            return tokens.new_full((len(tokens), len(self.classes), side, side), -torch.inf).float()
        weights = projection(self.settings, tokens.shape[-1], self.head.weights.shape[1])
        scores = self.head(expand(tokens, weights)).permute(0, 3, 1, 2)
        scores = F.avg_pool2d(scores, 3, 1, 1, count_include_pad=False)
        return spread_out(enlarge(scores, (side, side)), self.known, len(self.classes))

    def scores(self, view: View) -> Iterator[Tensor]:
        for chunk in view.chunks(INFERENCE_BATCH):
            tokens = features_of(chunk, self.settings, PatchExtractor)
            yield self.apply(tokens, view.source.image_size)

    def module(self) -> nn.Module:
        extractor = extractor_of(self.settings, PatchExtractor)
        return Applied(extractor, lambda tokens, images: self.apply(tokens, images.shape[-1]))
