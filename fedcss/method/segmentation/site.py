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
    gather_examples,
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
        prepared = once(turn.scratch / "examples.safetensors", partial(self._prepare, inference))
        random = seeded(turn.seed(round_index, "batches"))
        share = self.method.replay.batch_share if self.method.replay else None
        batches = draw_batches(current, replayed, self.training, share, random).to(device())
        network = inference.network
        self._fix_what_is_not_ours(network)
        loss_of = self._loss(network, prepared, round_index)
        train_round(self._rate_factors(network), loss_of, list(batches), self.training, round_index)
        return Payload(
            WEIGHTS.name, _trained(network) | {"count": torch.tensor(current + replayed)}
        )

    def remember(self, model: Arrays) -> None:
        assert self.method.replay
        inference = Inference(self.turn.settings, model, self.turn.step.classes)
        memorise(self.turn, self.method.replay, inference.segment)

    def _prepare(self, inference: Inference) -> Arrays:
        """All that stays the same through the rounds of a step."""
        chunks, training = gather_examples(self.turn), self.training
        calibration = None
        if self.turn.previous:
            classes = len(self.turn.step.classes)
            calibration = self.method.calibrate(self._teacher_batches(chunks), classes)
        if self.frozen:
            seeds = (self.turn.seed("views", number) for number in range(len(chunks)))
            chunks = [
                encode_views(chunk, inference, training.views, training.loss_stride, seed)
                for chunk, seed in zip(chunks, seeds, strict=True)
            ]
        prepared = {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return prepared if calibration is None else prepared | {"calibration": calibration}

    def _teacher_batches(self, chunks: list[Arrays]) -> Iterator[tuple[Tensor, Tensor]]:
        for chunk in chunks:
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
        self, network: Segmenter, prepared: Arrays, round_index: int
    ) -> Callable[[Tensor], Tensor]:
        method, step = self.method, self.turn.step
        arrays = {name: array.to(device()) for name, array in prepared.items()}
        calibration = arrays.pop("calibration", None)
        kind = EncodedExamples if self.frozen else Examples
        examples = kind(**arrays, stride=self.training.loss_stride)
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

            labelled, replayed = examples.labelled[indices], examples.replayed[indices]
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
