"""Every method's loss at a later step, against its authors' values or a formula written out here.

The methods are discovered, so a new one fails until it has its line in `EXPECTED`. Each is then
mutated, to show that its check fails for a loss of zero and for the plain cross-entropy.
"""

import math
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from test_contract import CASES
from test_golden import assert_matches, batch_from, golden, gradient

from fedcss.core.labels import IGNORE
from fedcss.device import global_seed, seeded
from fedcss.losses.dice import dice_loss
from fedcss.method.classification import batch as images
from fedcss.method.weights.base import WeightsMethod
from fedcss.models.classifier import CosineClassifier
from fedcss.scenario.settings import Model
from fedcss.scenario.timeline import Step

TRAINED = [case for case, (_, method) in CASES.items() if issubclass(method, WeightsMethod)]
WITHOUT_A_REMEDY = ("finetune", "joint", "local")
"""They do nothing against forgetting: their loss is meant to be the plain cross-entropy."""
OLD, OWN, FOREIGN = [0, 1], [2, 3, 4], 5
"""The classes of the classification batch."""


def by_the_authors(name):
    data = golden("objectives")
    batch = batch_from(data, data["thresholds"])
    return batch, batch.logits, data[name], data[f"{name}_grad"]


def of_pixels(formula):
    """A site that labels old class 1 again and the new class 4, while another site brings 5."""
    random = seeded(0)
    data = {
        "n_old": 4,
        "n_total": 6,
        "logits_new": torch.randn(2, 6, 12, 12, generator=random).double(),
        "logits_old": 5 * torch.randn(2, 4, 12, 12, generator=random).double(),
        "labels": torch.tensor([0, 0, 0, 1, 4, IGNORE]).repeat(48).view(2, 12, 12),
    }
    labelled = torch.tensor([[0, 1, 0, 0, 1, 0]] * 2).bool()
    batch = with_keys(batch_from(data), labelled=labelled, background_weight=0.4)
    pixels = zip(
        batch.logits.softmax(1).movedim(1, 3).flatten(0, 2),
        batch.teacher_logits.softmax(1).movedim(1, 3).flatten(0, 2),
        batch.labels.flatten().tolist(),
        strict=True,
    )
    loss = sum(formula(*pixel) for pixel in pixels if pixel[2] != IGNORE) / batch.labels.numel()
    return batch, batch.logits, loss, gradient(loss, batch.logits)


def acs(p, _teacher, label):
    return -p[label].log() if label else -0.4 * (p[0] + p[5]).log()


def sure(p, teacher, label):
    if label:
        return -p[label].log()
    if (guess := teacher.argmax()) in (2, 3):
        return -p[guess].log() if teacher[guess] >= 0.9 else 0
    return -0.4 * (0.9 * (p[0] + p[5]).log() + 0.1 * p[0].log())


class Plane(CosineClassifier):
    """A cosine classifier whose features are a linear map of four numbers."""

    def __init__(self, classes, seed):
        model = Model(backbone="test_resnet", pretrained=False)
        with global_seed(seed):
            super().__init__(model, 32, list("abcdef")[:classes], load=False)
            self.encoder = torch.nn.Linear(4, self.width)
            for row in self.classifier.values():
                torch.nn.init.normal_(row)
        self.double()


def of_images(formula, foreign=True):
    """Six images, of which the first three are exemplars, at a site that has an expert."""
    inputs = torch.randn(6, 4, generator=seeded(0)).double()
    network, teacher, expert = Plane(6, seed=1), Plane(2, seed=2), Plane(6, seed=3)
    batch = images.Batch(
        steps=(Step(0, (), ("a", "b")), Step(1, ("a", "b"), ("c", "d", "e", "f"))),
        images=inputs,
        labels=torch.tensor([0, 1, 1, 2, 3, 4]),
        replayed=torch.arange(6) < 3,
        foreign=(torch.arange(6) == FOREIGN) & foreign,
        own_new=torch.tensor(OWN),
        network=network,
        previous=lambda: teacher,
        specialist=expert,
    )
    loss = formula(network(inputs), teacher(inputs), expert(inputs), batch)
    return batch, network.encoder.weight, loss, gradient(loss, network.encoder.weight)


def supervised(ours, batch):
    return F.cross_entropy(ours.logits[:, OLD + OWN], batch.labels)


def distilled(ours, theirs, classes, rows=slice(None)):
    """At the default temperature of 2."""
    logits, targets = ours.logits[rows, classes], theirs.logits[rows, classes]
    return F.cross_entropy(logits / 2, (targets / 2).softmax(1))


def finetune(ours, _teacher, _expert, batch):
    return F.cross_entropy(ours.logits, batch.labels)


def lwf(ours, teacher, _expert, batch):
    return supervised(ours, batch) + distilled(ours, teacher, OLD)


def end2end(ours, teacher, expert, batch):
    return lwf(ours, teacher, expert, batch) + distilled(ours, expert, OWN)


def dr(ours, teacher, expert, batch):
    retrospection = distilled(ours, teacher, OLD, slice(3))
    return supervised(ours, batch) + retrospection + distilled(ours, expert, OWN, slice(3, 6))


def ucir(ours, teacher, _expert, batch):
    less_forget = F.cosine_embedding_loss(ours.features, teacher.features, torch.ones(6))
    cosines = ours.logits[:3] / CosineClassifier.FIRST_SCALE
    own = cosines[range(3), batch.labels[:3], None].expand(3, 2)
    rivals = cosines[:, OWN].sort().values[:, 1:]
    ranking = F.margin_ranking_loss(own, rivals, torch.ones(3, 2), margin=0.5)
    return supervised(ours, batch) + 5 * math.sqrt(2 / 4) * less_forget + ranking


EXPECTED = {
    **{f"segmentation-{name}": partial(by_the_authors, "ft") for name in WITHOUT_A_REMEDY},
    **{
        f"segmentation-{name}": partial(by_the_authors, name)
        for name in ("lwf", "ilt", "mib", "plop", "rcil", "fbl")
    },
    "segmentation-acs": partial(of_pixels, acs),
    "segmentation-sure": partial(of_pixels, sure),
    **{f"classification-{name}": partial(of_images, finetune, False) for name in WITHOUT_A_REMEDY},
    "classification-lwf": partial(of_images, lwf),
    "classification-icarl": partial(of_images, lwf),
    "classification-end2end": partial(of_images, end2end),
    "classification-dr": partial(of_images, dr),
    "classification-ucir": partial(of_images, ucir),
}
"""Each gives a batch, one of its arrays, the loss, and the loss's gradient for that array."""


def later_loss(case, batch):
    name, method = CASES[case]
    return method(name=name).loss_hook(batch.step)(batch)


def check_the_later_loss(case, batch, array, expected, expected_gradient):
    loss = later_loss(case, batch)
    assert_matches(loss, expected)
    assert_matches(gradient(loss, array), expected_gradient)


def plain_cross_entropy(_method, batch):
    if batch.labels.dim() == 1:
        return F.cross_entropy(batch.student.logits, batch.labels)
    return F.cross_entropy(batch.logits, batch.labels, ignore_index=IGNORE, reduction="none").mean()


MUTATIONS = {
    "zero": lambda method, batch: 0 * plain_cross_entropy(method, batch),
    "plain cross-entropy": plain_cross_entropy,
}


@pytest.fixture(scope="module", params=TRAINED)
def case_and_truth(request):
    assert request.param in EXPECTED, "write this method's loss out, and add it to EXPECTED"
    return request.param, *EXPECTED[request.param]()


def test_the_later_loss(case_and_truth):
    check_the_later_loss(*case_and_truth)


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_the_check_notices_a_mutated_loss(case_and_truth, mutation, monkeypatch):
    name, method = CASES[case_and_truth[0]]
    monkeypatch.setattr(method, "objective", MUTATIONS[mutation])
    if mutation != "zero" and name in WITHOUT_A_REMEDY:
        check_the_later_loss(*case_and_truth)
    else:
        with pytest.raises(AssertionError, match="not close"):
            check_the_later_loss(*case_and_truth)


def with_keys(batch, **keys):
    """A copy that keeps the logits which stand in for a network's."""
    copy = replace(batch, **keys)
    vars(copy).update(vars(batch) | keys)
    return copy


def test_the_focal_loss_lowers_every_methods_loss(case_and_truth):
    case, batch, _, expected, _ = case_and_truth
    gentle, strong = (later_loss(case, with_keys(batch, focal_gamma=gamma)) for gamma in (1, 2))
    assert strong < gentle < expected - 1e-3


@pytest.mark.parametrize("case", [case for case in TRAINED if case.startswith("segmentation")])
def test_dice_sees_the_labels_and_background_of_every_methods_cross_entropy(case, monkeypatch):
    batch, logits, _, _ = EXPECTED[case]()
    cross_entropy, seen = type(batch).cross_entropy, []

    def spy(batch, background, labels=None, scepticism=0):
        labels = batch.labels if labels is None else labels
        seen.append(dice_loss(logits, labels, background, scepticism))
        return cross_entropy(batch, background, labels, scepticism)

    monkeypatch.setattr(type(batch), "cross_entropy", spy)
    added = later_loss(case, with_keys(batch, dice_weight=3)) - later_loss(case, batch)
    share = (added / (3 * seen[0])).item()
    if CASES[case][0] in ("plop", "fbl"):  # They weigh all of their supervised loss by their trust.
        assert 0.1 < share < 1
    else:
        assert share == pytest.approx(1)
    assert_matches(gradient(added, logits), gradient(3 * share * seen[0], logits))
