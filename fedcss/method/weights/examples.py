"""A site's training set for one step, as near to the device as it fits."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedcss.core.payloads import Arrays
from fedcss.device import on_device

RESIDENT_BYTES = 2 * 2**30
"""A training set up to this size is moved to the GPU whole, and a larger one batch by batch."""


class Examples:
    """Chunks of named arrays, each with a row for every example. One of them is `inputs`."""

    def __init__(self, chunks: Sequence[Arrays]) -> None:
        if sum(array.nbytes for chunk in chunks for array in chunk.values()) <= RESIDENT_BYTES:
            chunks = [{name: on_device(a) for name, a in chunk.items()} for chunk in chunks]
        self.places = [(chunk, row) for chunk in chunks for row in range(len(chunk["inputs"]))]

    def take(self, name: str, indices: Tensor, views: Tensor | None = None) -> Tensor:
        """The rows of some examples or, where a row holds several views, one view of each."""
        places = (self.places[index] for index in indices.tolist())
        rows = [chunk[name][row] for chunk, row in places]
        if views is not None:
            rows = [row[view] for row, view in zip(rows, views.tolist(), strict=True)]
        return on_device(torch.stack(rows))
