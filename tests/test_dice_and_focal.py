"""The Dice and focal terms, against segmentation-models-pytorch and their papers' formulas."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from segmentation_models_pytorch.losses import DiceLoss

from fedcss.core.labels import IGNORE
from fedcss.device import seeded
from fedcss.losses.dice import dice_loss
from fedcss.losses.focal import focal, focal_map

ONLY_BACKGROUND = torch.tensor([[True, False, False, False]])


def random_pixels(seed, values):
    random = seeded(seed)
    logits = 3 * torch.randn(3, 4, 6, 9, generator=random, dtype=torch.float64)
    labels = torch.tensor(values)[torch.randint(len(values), (3, 6, 9), generator=random)]
    return logits.requires_grad_(), labels


def assert_same_loss(ours, theirs, logits):
    torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=1e-8)
    gradients = (torch.autograd.grad(loss, logits)[0] for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-8)


@given(st.integers(0, 999), st.sets(st.integers(1, 3), min_size=1))
def test_dice_is_smps_over_the_lesions_that_the_batch_shows(seed, shown):
    logits, labels = random_pixels(seed, [0, IGNORE, *shown])
    theirs = DiceLoss("multiclass", classes=sorted(shown), ignore_index=IGNORE)(logits, labels)
    assert_same_loss(dice_loss(logits, labels, ONLY_BACKGROUND), theirs, logits)


@given(st.integers(0, 999), st.sampled_from([0, 0.25, 1]))
def test_dice_leaves_out_the_background_where_a_class_may_hide_in_it(seed, scepticism):
    logits, labels = random_pixels(seed, [0, 0, 1, 2, 3, IGNORE])
    background = torch.tensor([[1, 0, 1, 0], [1, 1, 1, 0], [1, 0, 0, 0]]).bool()
    scores = []
    for c in (1, 2, 3):
        hidden = (labels == 0) & background[:, c, None, None]
        p = logits.softmax(1)[:, c]
        predicted = p[~hidden & (labels != IGNORE)].sum() + scepticism * p[hidden].sum()
        scores.append(2 * p[labels == c].sum() / (predicted + (labels == c).sum()))
    ours = dice_loss(logits, labels, background, scepticism)
    assert_same_loss(ours, 1 - sum(scores) / 3, logits)


def test_dice_does_not_erase_a_class_that_the_site_does_not_label():
    logits, labels = random_pixels(0, [0, 0, 1, 2])  # Class 2 is in replay, and class 3 elsewhere.
    dice_loss(logits, labels, torch.tensor([[True, False, True, True]])).backward()
    assert (logits.grad[:, 1][labels == 0] > 0).all()
    assert (logits.grad[:, 2][labels == 0] < 0).all()
    assert (logits.grad[:, 3][labels == 0] < 0).all()


@pytest.mark.parametrize("label", [0, IGNORE])
def test_a_batch_without_lesions_has_no_dice_loss(label):
    logits, labels = random_pixels(0, [label])
    loss = dice_loss(logits, labels, ONLY_BACKGROUND)
    assert_same_loss(loss, 0 * logits.sum(), logits)


@given(st.integers(0, 999), st.sampled_from([0.5, 1, 2]), st.sampled_from([0, 0.25]))
def test_focal_is_the_papers_formula_for_each_reading_of_the_background(seed, gamma, scepticism):
    logits, labels = random_pixels(seed, [0, 1, 2, 3, IGNORE])
    probabilities = logits.softmax(1)
    plain = probabilities.gather(1, labels.clamp_max(3)[:, None])[:, 0]
    summed = plain.where(labels != 0, probabilities[:, 0] + probabilities[:, 3])
    strict, lenient = (
        -((1 - p) ** gamma * p.log())[labels != IGNORE].sum() for p in (plain, summed)
    )
    background = torch.tensor([[True, False, False, True]])
    ours = focal_map(logits, labels, background, scepticism, gamma).sum()
    assert_same_loss(ours, scepticism * strict + (1 - scepticism) * lenient, logits)


def test_focal_has_a_finite_gradient_where_the_answer_is_certain():
    logits = torch.tensor([[200.0, 0.0]], requires_grad=True)
    focal(F.cross_entropy(logits, torch.tensor([0]), reduction="none"), 0.5).sum().backward()
    assert (logits.grad == 0).all()
