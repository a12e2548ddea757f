"""The pseudo-labels of `sure`."""

from torch import Tensor

from fedcss.core.labels import IGNORE


def sure_labels(
    labels: Tensor, teacher_logits: Tensor, confidence: float, labelled: Tensor
) -> Tensor:
    """The background takes the old lesions that the teacher is sure of; suspects are ignored."""
    probability, guess = teacher_logits.softmax(1).max(1)
    guess = guess * ~labelled.gather(1, guess.flatten(1)).view_as(guess)
    return labels.where(
        labels != 0, guess.where((guess == 0) | (probability >= confidence), IGNORE)
    )
