"""The client of a segmentation method: it trains for a round, and makes replay as a step ends."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from torch import Generator, Tensor, nn

from fedcss.core.payloads import Arrays, Payload
from fedcss.device import device, global_seed, seeded
from fedcss.losses.pseudo_labels import uncertainty_thresholds
from fedcss.losses.san_ce import self_adaptive_noise
from fedcss.method.protocol import ClientContext
from fedcss.method.segmentation.batch import Batch
from fedcss.method.segmentation.examples import (
    EncodedFrames,
    Frames,
    encode_views,
    example_chunks,
)
from fedcss.method.segmentation.inference import Inference
from fedcss.method.weights.augmentation import view_labels, whole_views
from fedcss.method.weights.client import Loss, Recipe, WeightsClient
from fedcss.models.segmenter import Segmenter
from fedcss.replay.buffer import ReplayBuffer
from fedcss.replay.endocss import best_sources, extend_replay, random_sources
from fedcss.replay.generator import Replay
from fedcss.replay.mbpr import draw_batches
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.cache import once
from fedcss.store.client_state import ClientState

AUXILIARY = "companion"
"""The folder and the seed of the auxiliary module. Stored runs depend on this very word."""


@dataclass(frozen=True)
class SegmentationRecipe(Recipe):
    """The hooks and keys of a `SegmentationMethod`, which describes each of them."""

    predictor: Callable[[Settings, Arrays, tuple[str, ...]], Inference]
    before_round: Callable[[Segmenter, Step, Generator], nn.Module | None]
    quantiles: Sequence[float]
    replay: Replay | None
    san_ce: tuple[float, float] | None
    """The standard deviation and the mean of SAN-CE's noise, if it is used."""
    background_weight: float


class SegmentationClient(WeightsClient):
    """Trains a segmenter on a site's images and its replay, and adds to the replay as a step ends.

    Every `SegmentationMethod` uses it. What differs between methods comes in the `recipe`.
    """

    def __init__(self, recipe: SegmentationRecipe, context: ClientContext) -> None:
        super().__init__(recipe, context)
        self.recipe = recipe
        self.buffer = ReplayBuffer(context.storage, context.step.index)

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        context = self.context
        current, replayed = (
            len(context.view),
            sum(len(kept["images"]) for kept in self.buffer.samples()),
        )
        if not (current + replayed or context.mechanism):
            return None
        inference = self.recipe.predictor(context.settings, model, context.step.classes)
        network, batches = inference.network, self._batches(current, replayed, round_index)
        self.fix_what_is_not_ours(network)
        auxiliary = self._auxiliary(network, round_index)
        epochs = self._epochs(batches, current + replayed, round_index)
        loss_of = self._loss(network, self._examples(inference), round_index, epochs, auxiliary)
        self.fit(network, loss_of, list(batches), round_index, auxiliary)
        if auxiliary:
            self._auxiliary_state.keep(
                context.step.index, round_index, dict(auxiliary.state_dict())
            )
        return self.upload(network, current + replayed)

    def remember(self, model: Arrays) -> None:
        context, replay = self.context, self.recipe.replay
        assert replay
        view, classes = context.view, context.step.classes
        segment = self.recipe.predictor(context.settings, model, classes).segment
        if context.mechanism:
            wanted = random_sources(replay, view, context.mechanism.dp.replay_rate, context.seed)
        else:
            wanted = best_sources(replay, view, classes, segment)
        extend_replay(self.buffer, replay, view, wanted, classes, segment, context.seed)

    def held_classes(self) -> Collection[str]:
        current = {name for example in self.context.view.examples for name in example.classes}
        return current | {name for record in self.buffer.records() for name in record["selected"]}

    def kept_origins(self) -> list[tuple[str, str]]:
        return self.buffer.origins()

    def _batches(self, current: int, replayed: int, round_index: int) -> Tensor:
        replay, random = self.recipe.replay, seeded(self.context.seed(round_index, "batches"))
        if replay and replay.mixing == "batch" and not self.context.mechanism:
            return draw_batches(current, replayed, self.training, replay.batch_share, random)
        return draw_batches(max(1, current + replayed), 0, self.training, None, random)

    def _epochs(self, batches: Tensor, examples: int, round_index: int) -> Iterator[int]:
        """Yield, for each batch, the passes over the site's examples that came before it.

        Under differential privacy the count must not depend on the number of images.
        """
        updates = round_index * len(batches)
        if mechanism := self.context.mechanism:
            return itertools.repeat(int(updates * mechanism.dp.sample_rate))
        passes = batches.shape[1] / examples
        return (int(passes * done) for done in itertools.count(updates))

    @property
    def _auxiliary_state(self) -> ClientState:
        return ClientState(self.context.storage / AUXILIARY)

    def _auxiliary(self, network: Segmenter, round_index: int) -> nn.Module | None:
        context = self.context
        with global_seed(context.seed(AUXILIARY)):
            auxiliary = self.recipe.before_round(
                network, context.step, seeded(context.seed(round_index, "method"))
            )
        if auxiliary and (kept := self._auxiliary_state.before(context.step.index, round_index)):
            auxiliary.load_state_dict(kept)
        return auxiliary.to(device()) if auxiliary else None

    def _examples(self, inference: Inference) -> Frames:
        """Prepare the examples in the first round of a step, and read them back in the others."""
        context, training = self.context, self.training
        encoded = training.encoder_rate_factor == 0

        def prepare(number: int, make: Callable[[], Arrays]) -> Arrays:
            if not encoded:
                return make()
            return encode_views(make(), inference, training, context.seed("views", number))

        chunks = [
            once(
                context.scratch_file(f"examples-{number}", __name__), partial(prepare, number, make)
            )
            for number, make in enumerate(example_chunks(context))
        ]
        return (EncodedFrames if encoded else Frames)(chunks, training)

    def _calibration(self) -> Tensor | None:
        quantiles, classes = self.recipe.quantiles, len(self.context.step.classes)

        def calibrate() -> Arrays:
            return {"values": uncertainty_thresholds(self._teacher_batches(), classes, quantiles)}

        if not (self.context.previous and quantiles):
            return None
        path = self.context.scratch_file("thresholds", __name__)
        return once(path, calibrate)["values"].to(device())

    def _teacher_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for chunk in (make() for make in example_chunks(self.context)):
            views = whole_views(len(chunk["labels"]))
            labels = view_labels(chunk["labels"].to(device()), views, self.training.loss_stride)
            for logits in self._teacher.segment(chunk["inputs"], labels.shape[1:]):
                yield logits, labels[: len(logits)]
                labels = labels[len(logits) :]

    @cached_property
    def _teacher(self) -> Inference:
        return self.recipe.predictor(
            self.context.settings, self.context.teacher(), self.context.step.old
        )

    def _loss(
        self,
        network: Segmenter,
        examples: Frames,
        round_index: int,
        epochs: Iterator[int],
        auxiliary: nn.Module | None,
    ) -> Loss:
        recipe, step = self.recipe, self.context.step
        augmentation = seeded(self.context.seed(round_index, "augmentation"))
        noise = seeded(self.context.seed(round_index, "logit noise"), device())
        forward = (
            type(network).decode if isinstance(examples, EncodedFrames) else Segmenter.__call__
        )

        def perturb(logits: Tensor) -> Tensor:
            if not (recipe.san_ce and step.old):
                return logits
            return self_adaptive_noise(logits, step.index, *recipe.san_ce, noise)

        batch = partial(
            Batch,
            ask_student=partial(forward, network),
            ask_teacher=lambda inputs: forward(self._teacher.network, inputs),
            perturb=perturb,
            calibration=self._calibration(),
            background_weight=recipe.background_weight,
            activated=network.encoder.activated,
            auxiliary=auxiliary,
            network=network,
            dice_weight=self.training.dice_weight,
            focal_gamma=self.training.focal_gamma,
            received=self.context.received,
            state=self.context.state,
        )

        def loss_of(indices: Tensor) -> Tensor:
            drawn = examples.draw(indices, augmentation)
            flags = (examples.take(name, indices) for name in ("labelled", "replayed"))
            return recipe.objective(batch(self.context.steps, *drawn, *flags, epoch=next(epochs)))

        return loss_of
