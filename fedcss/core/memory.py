"""How many images are handled at once outside training. Importing this loads no torch."""

import math

from fedcss.core.sizes import Size, sides

INFERENCE_BATCH = 8
USUAL_SIDE, USUAL_CLASSES = 512, 32


def at_once(most: int, size: Size, classes: int = 1) -> int:
    """Return how many images to handle at a time.

    It is `most` up to the usual size and number of classes, and beyond those so many fewer that the
    memory needed stays the same. It does not depend on the machine, since rounding would then too.
    """
    values = math.prod(sides(size)) * max(classes, USUAL_CLASSES)
    return max(1, min(most, most * USUAL_SIDE**2 * USUAL_CLASSES // values))
