"""The client of a method that trains a classification network."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fedcss.core.labels import class_key
from fedcss.core.memory import at_once
from fedcss.core.payloads import Arrays, Payload
from fedcss.data.view import View
from fedcss.device import on_device, seeded
from fedcss.method.classification.batch import Batch
from fedcss.method.classification.inference import embedder
from fedcss.method.protocol import ClientContext
from fedcss.method.weights.augmentation import augment
from fedcss.method.weights.client import Loss, Recipe, WeightsClient
from fedcss.method.weights.examples import Examples
from fedcss.models.classifier import Classifier
from fedcss.models.inputs import images_of
from fedcss.replay.herding import Exemplars, keep_exemplars, next_exemplars, recall_exemplars
from fedcss.replay.mbpr import draw_batches
from fedcss.scenario.settings import Participation, Settings
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.cache import once

CHUNK = 512


@dataclass(frozen=True)
class ClassificationRecipe(Recipe):
    """The hooks and keys of a `ClassificationMethod`, which describes each of them."""

    with_weights: Callable[[Settings, Arrays, Sequence[str]], Classifier]
    quota: int
    balance: float
    exemplar_share: float | None
    fixes_old_rows: bool


class ClassificationClient(WeightsClient):
    """Trains a classifier on a site's images and its exemplars, and picks exemplars as a step ends.

    What differs between most methods comes in the `recipe`. For more, derive from this: override
    `expert` to add a second teacher, or `train` to add rounds of another kind.
    """

    def __init__(self, recipe: ClassificationRecipe, context: ClientContext) -> None:
        super().__init__(recipe, context)
        self.recipe = recipe

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        if not (len(self.labels) or self.context.mechanism):
            return None
        expert = self.expert(model, round_index)
        network = self.learner(model)
        loss_of = self.loss(network, self.images, self.labels, round_index, expert)
        self.fit(network, loss_of, list(self._batches(round_index)), round_index)
        return self.upload(network, len(self.labels))

    def expert(self, model: Arrays, round_index: int) -> Classifier | None:
        """Return a second teacher for the loss, as `batch.expert`. By default there is none."""
        return None

    def remember(self, model: Arrays) -> None:
        keep_exemplars(self.context.storage, self.context.step.index, self.herded(model))

    def herded(self, model: Arrays) -> Exemplars:
        """Choose the exemplars that the site would keep if the step ended with this model."""
        context, embed = self.context, embedder(self.network(model))
        return next_exemplars(
            self._kept, context.view, context.step.classes, embed, self.recipe.quota
        )

    def held_classes(self) -> Collection[str]:
        return [self.context.step.classes[label] for label in self.labels.unique().tolist()]

    def network(self, model: Arrays) -> Classifier:
        """Return a network for applying a model. It shares the model's arrays."""
        return self.recipe.with_weights(self.context.settings, model, self.context.step.classes)

    def learner(self, model: Arrays) -> Classifier:
        """Return a network for training, with its own copy of the model's arrays."""
        network = self.network({name: array.clone() for name, array in model.items()})
        self.fix_what_is_not_ours(network)
        for name in self.context.step.old if self.recipe.fixes_old_rows else ():
            network.classifier[class_key(name)].requires_grad_(False)
        return network

    @cached_property
    def labels(self) -> Tensor:
        """The class index of each of the site's current images, and then of each exemplar."""
        classes = self.context.step.classes
        current = [classes.index(example.classes[0]) for example in self.context.view.examples]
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
        """Return the function from example indices to their loss, which `fit` minimises.

        `purpose`, such as the round, seeds the augmentation. `objective` replaces the method's.
        """
        context, random = self.context, seeded(self.context.seed(purpose, "augmentation"))
        objective = objective or self.recipe.objective
        others = set(context.step.new) - set(context.view.labelled) if self.marginal else set()
        foreign = torch.tensor([name in others for name in context.step.classes])
        own_new = (~foreign[len(context.step.old) :]).nonzero()[:, 0] + len(context.step.old)
        classes = on_device(foreign), on_device(own_new)

        def loss_of(indices: Tensor) -> Tensor:
            seen, _ = augment(images.take("inputs", indices), None, self.training, random)
            flags = on_device(labels[indices]), on_device(indices >= len(context.view))
            return objective(
                Batch(
                    context.steps,
                    seen,
                    *flags,
                    *classes,
                    network,
                    lambda: self._teacher,
                    specialist,
                    self.training.focal_gamma,
                    received=context.received,
                    state=context.state,
                )
            )

        return loss_of

    def since(self, name: str, rounds_ago: int, make: Callable[[], Arrays]) -> Arrays:
        """Return a model that `make` gives in one round of a step, and that later rounds need.

        `rounds_ago` is 0 in the round that makes it. A site that may have missed that round makes
        it in the first round that it takes part in.
        """
        path = self.context.scratch / f"{name}.safetensors"
        missed = self.context.settings.participation != Participation()
        if not path.exists() and (missed or not rounds_ago):
            save_arrays(path, make())
        return load_arrays(path)

    @cached_property
    def _kept(self) -> Exemplars:
        context = self.context
        return recall_exemplars(
            context.storage, context.step.index, context.settings.data.image_size
        )

    @cached_property
    def images(self) -> Examples:
        """The site's current images and then its exemplars, in the order of `labels`."""

        def gather(number: int, view: View) -> Arrays:
            path = self.context.scratch_file(f"images-{number}", __name__)
            return once(path, lambda: {"inputs": images_of(view)})

        views = self.context.view.chunks(at_once(CHUNK, self.context.settings.data.image_size))
        chunks = [gather(*pair) for pair in enumerate(views)]
        return Examples([*chunks, {"inputs": self._kept.images}])

    @cached_property
    def _teacher(self) -> Classifier:
        return self.recipe.with_weights(
            self.context.settings, self.context.teacher(), self.context.step.old
        )

    def _batches(self, round_index: int) -> Tensor:
        recipe, random = self.recipe, seeded(self.context.seed(round_index, "batches"))
        current = len(self.context.view) if recipe.exemplar_share else max(1, len(self.labels))
        kept = len(self._kept.labels) if recipe.exemplar_share else 0
        batches = draw_batches(current, kept, self.training, recipe.exemplar_share, random)
        if not recipe.balance:
            return batches
        weights = self.labels.bincount()[self.labels].double() ** -recipe.balance
        return weights.multinomial(batches.numel(), True, generator=random).view_as(batches)
