"""The site half of a method that trains a classification network."""

from collections.abc import Callable, Collection
from functools import cached_property

import torch
from torch import Tensor

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, Payload
from fedcss.data.view import View
from fedcss.learning.augmentation import random_views, view_images
from fedcss.learning.batches import draw_batches
from fedcss.learning.classifier import Classifier
from fedcss.learning.device import on_device, seeded
from fedcss.learning.memory import at_once
from fedcss.method.classification.batch import Batch
from fedcss.method.classification.exemplars import (
    Exemplars,
    keep_exemplars,
    next_exemplars,
    recall_exemplars,
)
from fedcss.method.classification.networks import ClassificationMethod
from fedcss.method.pixels import images_of
from fedcss.method.protocol import Turn
from fedcss.method.weights.examples import Examples
from fedcss.method.weights.site import Loss, WeightsSite
from fedcss.scenario.settings import Participation
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.cache import once

CHUNK = 512
BALANCED_RATE = 0.1


class ClassificationSite(WeightsSite):
    def __init__(self, method: ClassificationMethod, turn: Turn) -> None:
        super().__init__(method, turn)
        self.method = method

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        if not (len(self.labels) or self.turn.mechanism):
            return None
        step, method = self.turn.step, self.method
        consulted = method.consults_expert and step.old and len(self.turn.view)
        expert = self.network(self._expert(model, round_index)) if consulted else None
        network = self.learner(model)
        loss_of = self.loss(network, self._images, self.labels, round_index, expert)
        self.fit(network, loss_of, list(self._batches(round_index)), round_index)
        return self.upload(network, len(self.labels))

    def remember(self, model: Arrays) -> None:
        keep_exemplars(self.turn, self.herded(model))

    def herded(self, model: Arrays) -> Exemplars:
        return next_exemplars(self.turn, self.network(model), self.method.quota(self.turn.step))

    def held_classes(self) -> Collection[str]:
        return [self.turn.step.classes[label] for label in self.labels.unique().tolist()]

    def network(self, model: Arrays) -> Classifier:
        return self.method.holding(self.turn.settings, model, self.turn.step.classes)

    def learner(self, model: Arrays) -> Classifier:
        """A network to train, with weights of its own."""
        network = self.network({name: array.clone() for name, array in model.items()})
        self.fix_what_is_not_ours(network)
        for name in self.turn.step.old if self.method.fixes_old_rows else ():
            network.classifier[class_key(name)].requires_grad_(False)
        return network

    @cached_property
    def labels(self) -> Tensor:
        classes = self.turn.step.classes
        current = [classes.index(example.classes[0]) for example in self.turn.view.examples]
        return torch.cat([torch.tensor(current, dtype=torch.int64), self._kept.labels])

    def loss(
        self,
        network: Classifier,
        images: Examples,
        labels: Tensor,
        purpose: object,
        specialist: Classifier | None,
        objective: Callable[[Batch], Tensor] | None = None,
    ) -> Loss:
        turn, random = self.turn, seeded(self.turn.seed(purpose, "augmentation"))
        objective = objective or self.method.loss_hook(turn.step)
        others = set(turn.step.new) - set(turn.view.labelled) if self.marginal else set()
        foreign = torch.tensor([name in others for name in turn.step.classes])
        own_new = (~foreign[len(turn.step.old) :]).nonzero()[:, 0] + len(turn.step.old)
        classes = on_device(foreign), on_device(own_new)

        def loss_of(indices: Tensor) -> Tensor:
            views = random_views(len(indices), self.training, random)
            seen = view_images(images.take("inputs", indices), views)
            flags = on_device(labels[indices]), on_device(indices >= len(turn.view))
            return objective(
                Batch(
                    turn.steps, seen, *flags, *classes, network, lambda: self._teacher, specialist
                )
            )

        return loss_of

    def since(self, name: str, rounds_ago: int, make: Callable[[], Arrays]) -> Arrays:
        """A model that an earlier round of this step has made, and that a later one cannot make.

        A site that may have missed that round makes it in the first round that it takes part in.
        """
        path = self.turn.scratch / f"{name}.safetensors"
        missed = self.turn.settings.participation != Participation()
        if not path.exists() and (missed or not rounds_ago):
            save_arrays(path, make())
        return load_arrays(path)

    @cached_property
    def _kept(self) -> Exemplars:
        return recall_exemplars(self.turn)

    @cached_property
    def _images(self) -> Examples:
        """Gathered in the first round of a step, and then read from files mapped to memory."""

        def gather(number: int, view: View) -> Arrays:
            path = self.turn.scratch_file(f"images-{number}", __name__)
            return once(path, lambda: {"inputs": images_of(view)})

        views = self.turn.view.chunks(at_once(CHUNK, self.turn.settings.data.image_size))
        chunks = [gather(*pair) for pair in enumerate(views)]
        return Examples([*chunks, {"inputs": self._kept.images}])

    @cached_property
    def _teacher(self) -> Classifier:
        return self.method.holding(self.turn.settings, self.turn.teacher(), self.turn.step.old)

    def _batches(self, round_index: int) -> Tensor:
        method, random = self.method, seeded(self.turn.seed(round_index, "batches"))
        current = len(self.turn.view) if method.exemplar_share else max(1, len(self.labels))
        kept = len(self._kept.labels) if method.exemplar_share else 0
        batches = draw_batches(current, kept, self.training, method.exemplar_share, random)
        if not method.balance:
            return batches
        weights = self.labels.bincount()[self.labels].double() ** -method.balance
        return weights.multinomial(batches.numel(), True, generator=random).view_as(batches)

    def _expert(self, model: Arrays, round_index: int) -> Arrays:
        """Fine-tuned on the new images alone, for as long as the whole step trains."""

        def fine_tune() -> Arrays:
            network, random = self.learner(model), seeded(self.turn.seed("expert"))
            loss_of = self.loss(
                network, self._images, self.labels, "expert", None, Batch.cross_entropy
            )
            for expert_round in range(self.training.rounds):
                batches = draw_batches(len(self.turn.view), 0, self.training, None, random)
                self.fit(network, loss_of, list(batches), expert_round)
            return network.weights()

        return self.since("expert", round_index, fine_tune)


class BalancingSite(ClassificationSite):
    """End2End: after the usual rounds come slow ones, on equally many images of each class."""

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        usual = self.training.rounds
        if round_index < usual or not len(self.labels):
            return super().train(round_index, model)
        extra = self.method.rounds(self.turn.settings, self.turn.step) - usual
        unbalanced = self.since("unbalanced", round_index - usual, lambda: model)
        subset = self.herded(unbalanced)
        rate = BALANCED_RATE * self.training.learning_rate
        self.training = self.training.model_copy(update={"rounds": extra, "learning_rate": rate})
        network, random = self.learner(model), seeded(self.turn.seed(round_index, "batches"))
        batches = draw_batches(len(subset.labels), 0, self.training, None, random)
        images = Examples([{"inputs": subset.images}])
        loss_of = self.loss(network, images, subset.labels, round_index, self.network(unbalanced))
        self.fit(network, loss_of, list(batches), round_index - usual)
        return self.upload(network, len(subset.labels))
