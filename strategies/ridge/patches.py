"""Segmentation from sums over patches: the client and the predictor of `ridge`.

The class `all` sums every patch of a frame, once, when the frame first arrives. A lesion's class
sums the patches that it covers by more than half. The background is what is left of `all`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedcss.core.labels import ALL, BACKGROUND, IGNORE, class_key
from fedcss.core.memory import INFERENCE_BATCH, at_once
from fedcss.core.payloads import Arrays, Payload, by_class, flatten
from fedcss.core.seeds import derive_seed
from fedcss.core.sizes import Size, sides
from fedcss.data.view import Example, View
from fedcss.device import device
from fedcss.losses.pseudo_labels import top_class
from fedcss.method.protocol import Client, ClientContext, Predictor
from fedcss.method.statistics import units
from fedcss.method.statistics.base import FrozenMethod
from fedcss.method.statistics.predictor import solved, spread_out
from fedcss.models.extractors import PatchExtractor, expand, random_projection
from fedcss.models.features import extractor_of, features_of
from fedcss.models.inputs import label_maps_of
from fedcss.models.network import Applied
from fedcss.models.segmenter import enlarge
from fedcss.privacy.min_count import least_support, releasable, withhold_small_classes
from fedcss.scenario.settings import Settings
from fedcss.stats.moments import Linear
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.strategies.ridge.patch_sums import SUMS, FrameCounts, PatchSums

CHUNK = 16


def projection(settings: Settings, features: int, width: int) -> Tensor:
    return random_projection(features, width, derive_seed(settings.seed, "projection")).to(device())


class PatchClient(Client):
    """Sends the sums of a site's patches by class. A frame's weight is spread over its patches."""

    def __init__(self, method: FrozenMethod, context: ClientContext, width: int) -> None:
        self.method, self.context, self.width = method, context, width
        self.seen = units.counted(context)

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        context, own = self.context, self.context.scratch / "sums.safetensors"
        if not context.view.labelled:
            return None
        view, names = self._releasable()
        if round_index:
            return self._hand_over(view, model, load_arrays(own)) if own.is_file() else None
        units.note_counted(context, [example.item.id for example in view.examples])
        payload = self._summed(view, names, None)
        if self.method.rounds(context.settings, context.step) > 1:
            least = context.settings.privacy.min_count
            save_arrays(own, withhold_small_classes(payload.arrays, payload.groups or {}, least))
        return payload

    def _hand_over(self, view: View, model: Arrays, own: Arrays) -> Payload | None:
        """The teacher lacks this site's own sums, which call those very patches background."""
        context = self.context
        foreign = [name for name in context.step.new if name not in (BACKGROUND, *view.labelled)]
        others = {name: array - own.get(name, 0) for name, array in model.items()}
        teacher = self.method.predictor(context.settings, others, context.step.classes)
        fresh = view.take([at for at, one in enumerate(view.examples) if self._is_fresh(one)])
        return self._summed(fresh, foreign, teacher) if foreign else None

    def _summed(self, view: View, names: Sequence[str], teacher: Predictor | None) -> Payload:
        """A withheld class's patches are in no sum, not even in the background."""
        context, settings = self.context, self.context.settings
        weights, size = units.unit_weights(context, view), at_once(CHUNK, view.source.image_size)
        least = 1 if context.mechanism else least_support(settings.privacy.min_count)
        sums, counts = PatchSums(self.width, least), FrameCounts(names, bool(context.mechanism))
        for chunk, shares in zip(view.chunks(size), weights.split(size), strict=False):
            tokens = features_of(chunk, settings, PatchExtractor)
            features = expand(tokens, projection(settings, tokens.shape[-1], self.width))
            fresh = torch.tensor([self._is_fresh(example) for example in chunk.examples])
            members = self._members(chunk, features.shape[1:3], fresh, teacher)
            members = {name: members[name] for name in names}
            sums.add(features, shares, members, fresh)
            counts.add([example.item.group for example in chunk.examples], shares, members)
        groups = {
            name: 0 if class_key(name) in context.withheld else count
            for name, count in counts.groups().items()
        }
        kept = names if context.mechanism else releasable(groups, settings.privacy.min_count)
        totals = sums.totals(names, kept)
        for name, one in totals.items():
            one["frames"] = counts.frames[name]
        return Payload("moments", flatten({class_key(c): one for c, one in totals.items()}), groups)

    def _members(self, view: View, grid: Size, fresh: Tensor, teacher: Predictor | None) -> Arrays:
        """For each class, (frames, rows, columns): the patches that belong to it."""
        classes, labels = self.context.step.classes, label_maps_of(view, self.context.step.classes)

        def covered(maps: Tensor, value: int) -> Tensor:
            return F.adaptive_avg_pool2d((maps == value).float(), sides(grid)) > 0.5

        if teacher:
            guesses = torch.cat([top_class(scores).cpu() for scores in teacher.scores(view)])
            return {name: covered(guesses * (labels == 0), at) for at, name in enumerate(classes)}
        members = {name: covered(labels, classes.index(name)) for name in view.labelled}
        return members | {ALL: ~covered(labels, IGNORE) & fresh[:, None, None]}

    def _releasable(self) -> tuple[View, list[str]]:
        """The frames to sum, and the sums to make. Too few new frames are left out altogether."""
        context, view = self.context, self.context.view
        new = {one.item.group for one in view.examples if self._is_fresh(one)}
        enough = (
            len(new) >= context.settings.privacy.min_count
            and class_key(ALL) not in context.withheld
        )
        if not (enough or context.mechanism):
            view = view.take(
                [at for at, one in enumerate(view.examples) if not self._is_fresh(one)]
            )
        return view, [ALL, *view.labelled]

    def _is_fresh(self, example: Example) -> bool:
        return example.item.id not in self.seen


class PatchPredictor(Predictor):
    """Scores each patch by a linear classifier that is solved from the summed patches."""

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

    def apply(self, tokens: Tensor, size: Size) -> Tensor:
        """Scores are smoothed over neighbouring patches, and then enlarged."""
        if not self.known:
            shape = len(tokens), len(self.classes), *sides(size)
            return tokens.new_full(shape, -torch.inf).float()
        weights = projection(self.settings, tokens.shape[-1], self.head.weights.shape[1])
        scores = self.head(expand(tokens, weights)).permute(0, 3, 1, 2)
        scores = F.avg_pool2d(scores, 3, 1, 1, count_include_pad=False)
        return spread_out(enlarge(scores, sides(size)), self.known, len(self.classes))

    def scores(self, view: View) -> Iterator[Tensor]:
        for chunk in view.chunks(
            at_once(INFERENCE_BATCH, view.source.image_size, len(self.classes))
        ):
            tokens = features_of(chunk, self.settings, PatchExtractor)
            yield self.apply(tokens, view.source.image_size)

    def module(self) -> nn.Module:
        extractor = extractor_of(self.settings, PatchExtractor)
        return Applied(extractor, lambda tokens, images: self.apply(tokens, images.shape[2:]))
