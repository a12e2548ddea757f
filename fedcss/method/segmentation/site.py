"""The site half of a segmentation method: train for a round, and remember at the end of a step."""

import itertools
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial

from torch import Tensor, nn

from fedcss.core.payloads import Arrays, Payload
from fedcss.learning.augmentation import view_labels, whole_views
from fedcss.learning.batches import draw_batches
from fedcss.learning.device import device, global_seed, seeded
from fedcss.learning.losses import self_adaptive_noise
from fedcss.learning.pseudo_labels import uncertainty_thresholds
from fedcss.learning.segmenter import Segmenter
from fedcss.method.protocol import Turn
from fedcss.method.replay.memory import memorise, recall, records, replay_origins
from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.method.segmentation.batch import Batch
from fedcss.method.segmentation.examples import (
    EncodedFrames,
    Frames,
    encode_views,
    example_chunks,
)
from fedcss.method.segmentation.inference import Inference
from fedcss.method.weights.site import Loss, WeightsSite
from fedcss.store.cache import once
from fedcss.store.keepsakes import Keepsakes


class SegmentationSite(WeightsSite):
    def __init__(self, method: SegmentationMethod, turn: Turn) -> None:
        super().__init__(method, turn)
        self.method = method

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        turn = self.turn
        current, replayed = len(turn.view), sum(len(kept["images"]) for kept in recall(turn))
        if not (current + replayed or turn.mechanism):
            return None
        inference = self.method.predictor(turn.settings, model, turn.step.classes)
        network, batches = inference.network, self._batches(current, replayed, round_index)
        self.fix_what_is_not_ours(network)
        companion = self._companion(network, round_index)
        epochs = self._epochs(batches, current + replayed, round_index)
        loss_of = self._loss(network, self._examples(inference), round_index, epochs, companion)
        self.fit(network, loss_of, list(batches), round_index, companion)
        if companion:
            self._companions.keep(turn.step.index, round_index, dict(companion.state_dict()))
        return self.upload(network, current + replayed)

    def remember(self, model: Arrays) -> None:
        assert self.method.replay
        inference = self.method.predictor(self.turn.settings, model, self.turn.step.classes)
        memorise(self.turn, self.method.replay, inference.segment)

    def held_classes(self) -> Collection[str]:
        current = {name for example in self.turn.view.examples for name in example.classes}
        return current | {name for record in records(self.turn) for name in record["selected"]}

    def kept_origins(self) -> list[tuple[str, str]]:
        return replay_origins(self.turn)

    def _batches(self, current: int, replayed: int, round_index: int) -> Tensor:
        replay, random = self.method.replay, seeded(self.turn.seed(round_index, "batches"))
        if replay and replay.mixing == "batch" and not self.turn.mechanism:
            return draw_batches(current, replayed, self.training, replay.batch_share, random)
        return draw_batches(max(1, current + replayed), 0, self.training, None, random)

    def _epochs(self, batches: Tensor, examples: int, round_index: int) -> Iterator[int]:
        """The passes made before each batch. Under differential privacy no image may move them."""
        updates = round_index * len(batches)
        if mechanism := self.turn.mechanism:
            return itertools.repeat(int(updates * mechanism.dp.sample_rate))
        passes = batches.shape[1] / examples
        return (int(passes * done) for done in itertools.count(updates))

    @property
    def _companions(self) -> Keepsakes:
        return Keepsakes(self.turn.shelf / "companion")

    def _companion(self, network: Segmenter, round_index: int) -> nn.Module | None:
        turn = self.turn
        with global_seed(turn.seed("companion")):
            companion = self.method.equip(
                network, turn.step, seeded(turn.seed(round_index, "method"))
            )
        if companion and (kept := self._companions.before(turn.step.index, round_index)):
            companion.load_state_dict(kept)
        return companion.to(device()) if companion else None

    def _examples(self, inference: Inference) -> Frames:
        """Prepared in the first round of a step, and read back in the others."""
        turn, training = self.turn, self.training
        encoded = training.encoder_rate_factor == 0

        def prepare(number: int, make: Callable[[], Arrays]) -> Arrays:
            if not encoded:
                return make()
            return encode_views(make(), inference, training, turn.seed("views", number))

        chunks = [
            once(turn.scratch_file(f"examples-{number}", __name__), partial(prepare, number, make))
            for number, make in enumerate(example_chunks(turn))
        ]
        return (EncodedFrames if encoded else Frames)(chunks, training)

    def _calibration(self) -> Tensor | None:
        quantiles, classes = self.method.quantiles(), len(self.turn.step.classes)

        def calibrate() -> Arrays:
            return {"values": uncertainty_thresholds(self._teacher_batches(), classes, quantiles)}

        if not (self.turn.previous and quantiles):
            return None
        path = self.turn.scratch_file("thresholds", __name__)
        return once(path, calibrate)["values"].to(device())

    def _teacher_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for chunk in (make() for make in example_chunks(self.turn)):
            views = whole_views(len(chunk["labels"]))
            labels = view_labels(chunk["labels"].to(device()), views, self.training.loss_stride)
            features = self._teacher.encode(chunk["inputs"])
            for logits in self._teacher.network.logits(features, labels.shape[-1]):
                yield logits, labels[: len(logits)]
                labels = labels[len(logits) :]

    @cached_property
    def _teacher(self) -> Inference:
        return self.method.predictor(self.turn.settings, self.turn.teacher(), self.turn.step.old)

    def _loss(
        self,
        network: Segmenter,
        examples: Frames,
        round_index: int,
        epochs: Iterator[int],
        companion: nn.Module | None,
    ) -> Loss:
        method, step = self.method, self.turn.step
        augmentation = seeded(self.turn.seed(round_index, "augmentation"))
        noise = seeded(self.turn.seed(round_index, "logit noise"), device())
        forward = (
            type(network).decode if isinstance(examples, EncodedFrames) else Segmenter.__call__
        )
        objective = method.loss_hook(step)

        def perturb(logits: Tensor) -> Tensor:
            if method.loss == "ce" or not step.old:
                return logits
            return self_adaptive_noise(
                logits, step.index, method.noise_std, method.noise_mean, noise
            )

        batch = partial(
            Batch,
            ask_student=partial(forward, network),
            ask_teacher=lambda inputs: forward(self._teacher.network, inputs),
            perturb=perturb,
            calibration=self._calibration(),
            background_weight=method.background_weight,
            activated=network.encoder.activated,
            companion=companion,
            network=network,
        )

        def loss_of(indices: Tensor) -> Tensor:
            drawn = examples.draw(indices, augmentation)
            flags = (examples.take(name, indices) for name in ("labelled", "replayed"))
            return objective(batch(self.turn.steps, *drawn, *flags, epoch=next(epochs)))

        return loss_of
