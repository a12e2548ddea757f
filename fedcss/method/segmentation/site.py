"""The site half of a segmentation method: train for a round, and remember at the end of a step."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from fedcss.core.labels import BACKGROUND, class_key
from fedcss.core.payloads import WEIGHTS, Arrays, Payload
from fedcss.learning.augmentation import view_labels, whole_views
from fedcss.learning.batches import draw_batches
from fedcss.learning.device import device, seeded
from fedcss.learning.losses import self_adaptive_noise
from fedcss.learning.segmenter import INFERENCE_BATCH, Prediction, Segmenter
from fedcss.learning.training import train_round
from fedcss.method.protocol import SiteHalf, Turn
from fedcss.method.replay.memory import memorise, recall
from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.method.segmentation.batch import Batch
from fedcss.method.segmentation.examples import (
    EncodedExamples,
    Examples,
    encode_views,
    example_chunks,
)
from fedcss.method.segmentation.inference import Inference
from fedcss.store.cache import once


class SegmentationSite(SiteHalf):
    def __init__(self, method: SegmentationMethod, turn: Turn) -> None:
        self.method = method
        self.turn = turn
        self.training = turn.settings.training.at(turn.step.index)
        self.frozen = self.training.encoder_rate_factor == 0

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        turn = self.turn
        current, replayed = len(turn.view), sum(len(kept["images"]) for kept in recall(turn))
        if not current + replayed:
            return None
        inference = Inference(turn.settings, model, turn.step.classes)
        random = seeded(turn.seed(round_index, "batches"))
        share = self.method.replay.batch_share if self.method.replay else None
        batches = draw_batches(current, replayed, self.training, share, random)
        network = inference.network
        self._fix_what_is_not_ours(network)
        loss_of = self._loss(network, self._examples(inference), round_index)
        train_round(self._rate_factors(network), loss_of, list(batches), self.training, round_index)
        return Payload(
            WEIGHTS.name, _trained(network) | {"count": torch.tensor(current + replayed)}
        )

    def remember(self, model: Arrays) -> None:
        assert self.method.replay
        inference = Inference(self.turn.settings, model, self.turn.step.classes)
        memorise(self.turn, self.method.replay, inference.segment)

    def _examples(self, inference: Inference) -> Examples:
        """Prepared in the first round of a step, and read back in the others."""
        turn, training = self.turn, self.training

        def prepare(number: int, make: Callable[[], Arrays]) -> Arrays:
            if not self.frozen:
                return make()
            seed = turn.seed("views", number)
            return encode_views(make(), inference, training.views, training.loss_stride, seed)

        chunks = [
            once(turn.scratch / f"examples-{number}.safetensors", partial(prepare, number, make))
            for number, make in enumerate(example_chunks(turn))
        ]
        return (EncodedExamples if self.frozen else Examples)(chunks, training.loss_stride)

    def _calibration(self) -> Tensor | None:
        def calibrate() -> Arrays:
            found = self.method.calibrate(self._teacher_batches(), len(self.turn.step.classes))
            return {} if found is None else {"values": found}

        if not self.turn.previous:
            return None
        stored = once(self.turn.scratch / "calibration.safetensors", calibrate)
        return stored["values"].to(device()) if stored else None

    def _teacher_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for chunk in (make() for make in example_chunks(self.turn)):
            views = whole_views(len(chunk["labels"]))
            labels = view_labels(chunk["labels"].to(device()), views, self.training.loss_stride)
            features = self._teacher.encode(chunk["inputs"])
            logits = self._teacher.network.logits(features, labels.shape[-1])
            yield from zip(logits, labels.split(INFERENCE_BATCH), strict=True)

    @cached_property
    def _teacher(self) -> Inference:
        assert self.turn.previous, "a method that asks for the teacher sets `distils`"
        return Inference(self.turn.settings, self.turn.previous, self.turn.step.old)

    def _loss(
        self, network: Segmenter, examples: Examples, round_index: int
    ) -> Callable[[Tensor], Tensor]:
        method, step = self.method, self.turn.step
        calibration = self._calibration()
        augmentation = seeded(self.turn.seed(round_index, "augmentation"))
        noise = seeded(self.turn.seed(round_index, "logit noise"), device())
        forward = Segmenter.decode if self.frozen else Segmenter.__call__
        objective = method.objective if step.old else method.first_objective

        def perturb(logits: Tensor) -> Tensor:
            if method.loss == "ce" or not step.old:
                return logits
            return self_adaptive_noise(
                logits, step.index, method.noise_std, method.noise_mean, noise
            )

        def loss_of(indices: Tensor) -> Tensor:
            inputs, labels = examples.draw(indices, augmentation)

            @torch.no_grad()
            def ask_teacher() -> Prediction:
                return forward(self._teacher.network, inputs)

            labelled, replayed = (examples.take(name, indices) for name in ("labelled", "replayed"))
            student = forward(network, inputs)
            return objective(
                Batch(step, labels, labelled, replayed, student, ask_teacher, perturb, calibration)
            )

        return loss_of

    def _rate_factors(self, network: Segmenter) -> dict[nn.Module, float]:
        factor = self.training.encoder_rate_factor
        if factor is None:
            factor = network.encoder.rate_factor if self.turn.settings.model.pretrained else 1
        factors = {network.encoder: factor, network.head: 1, network.classifier: 1}
        return {module: factor for module, factor in factors.items() if factor}

    def _fix_what_is_not_ours(self, network: Segmenter) -> None:
        """A new class's row is left to the sites that label it.

        To the others the class is just more background, and they would raise it everywhere.
        """
        network.encoder.requires_grad_(not self.frozen)
        for name in self.turn.step.new if self.method.marginal else ():
            ours = name == BACKGROUND or name in self.turn.view.labelled
            network.classifier[class_key(name)].requires_grad_(ours)


def _trained(network: Segmenter) -> Arrays:
    """The parameters and BatchNorm statistics that training has changed."""
    arrays = {name: a.detach() for name, a in network.named_parameters() if a.requires_grad}
    for prefix, module in network.named_modules():
        buffers = module.named_buffers(prefix, recurse=False) if module.training else ()
        arrays |= {name: array for name, array in buffers if ".running_" in name}
    return arrays
