"""iCaRL's classifier. In one more round, sites send their exemplars' features, summed."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, Payload, added, by_class, flatten
from fedcss.device import device
from fedcss.method.classification.client import ClassificationClient
from fedcss.method.classification.inference import Inference, embedder
from fedcss.method.classification.networks import ClassificationMethod
from fedcss.method.protocol import Server
from fedcss.models.classifier import ClassifierOutput
from fedcss.privacy.min_count import least_support, without_rare_features
from fedcss.replay.herding import FILE, Exemplars
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays

KIND = "exemplar sums"


class NearestMeanClient(ClassificationClient):
    """Trains as usual, and in one more round sends the sum of each class's exemplar features."""

    def train(self, round_index: int, model: Arrays) -> Payload | None:
        if round_index < self.training.rounds:
            return super().train(round_index, model)
        exemplars, embed = self.herded(model), embedder(self.network(model))
        sums, groups = {}, {}
        for label in exemplars.labels.unique().tolist():
            name, own = self.context.step.classes[label], exemplars.take(exemplars.labels == label)
            features = F.normalize(embed.apply(own.images))
            released = without_rare_features(features, self.context.settings.privacy.min_count)
            sums[class_key(name)] = {"sums": released.sum(0).cpu()}
            groups[name] = 0 if self._nearly_repeats(own) else len(own.groups.unique())
        return Payload(KIND, flatten(sums), groups)

    def _nearly_repeats(self, own: Exemplars) -> bool:
        """Whether a class's sum, less one of an earlier step, would be of one or two images.

        That needs a frozen encoder, which gives an image the same features at both steps.
        """
        if not self.frozen:
            return False
        least = least_support(self.context.settings.privacy.min_count)
        for path in self.context.kept(FILE):
            earlier = Exemplars(**load_arrays(path))
            earlier = earlier.take(earlier.labels == own.labels[0])
            now, then = ({i.numpy().tobytes() for i in one.images} for one in (own, earlier))
            if 0 < len(now ^ then) < least:
                return True
        return False


@dataclass(frozen=True)
class NearestMeanServer(Server):
    """Aggregates weights as usual, and adds up the exemplars' features in a step's last round.

    A class whose sites have all left keeps the mean that it last had.
    """

    weights: Server
    """The server of the usual rounds."""
    settings: Settings

    def grow(self, model: Arrays, step: Step) -> Arrays:
        return self.weights.grow(model, step)

    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        if round_index < self.settings.training.at(step.index).rounds:
            return self.weights.aggregate(model, uploads, step, round_index)
        return model | added(upload.arrays for upload in uploads)


def nearest_mean_predictor(
    method: ClassificationMethod, settings: Settings, model: Arrays, classes: tuple[str, ...]
) -> Inference:
    network, sums = method.with_weights(settings, model, classes), by_class(model)
    nothing = {"sums": torch.zeros(network.width)}
    means = F.normalize(torch.stack([sums.get(class_key(c), nothing)["sums"] for c in classes]))
    unknown = torch.tensor([0 if class_key(c) in sums else -torch.inf for c in classes])
    return Inference(network, partial(_cosines, means.to(device()), unknown.float().to(device())))


def _cosines(means: Tensor, unknown: Tensor, output: ClassifierOutput) -> Tensor:
    return F.linear(F.normalize(output.features), means) + unknown
