"""Finding a network's weights in a checkpoint, however a training script has wrapped them."""

import math
import sys
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from fedcss.core.errors import InputError
from fedcss.core.payloads import Arrays, under

PREFERRED_WRAPPERS = ("state_dict_ema.", "model_ema.", "state_dict.", "model.")
"""Among several copies of a network, timm takes the first of these, and so does fedcss."""

ADVICE = "save the backbone's weights alone, with torch.save(backbone.state_dict(), FILE)"


class MisfitError(Exception):
    """Some arrays are not the weights of a network. The message says how they differ."""

    def __init__(self, cause: str, missing: float = 0) -> None:
        super().__init__(cause)
        self.missing = missing


def load_checkpoint(network: Any, file: Path, name: str) -> None:
    """Fill every array of the timm network `name` from a file, or raise an InputError."""
    arrays, size = _read(file), len(list(network.parameters()))
    fitting, misfits = {}, {}
    for prefix in _prefixes(arrays, least=size // 2):
        try:
            fitting[prefix] = fitted(network, under(prefix, arrays))
        except MisfitError as error:
            misfits[prefix] = error
    if not fitting:
        raise InputError(f"{file}: does not hold weights for {name}: {_nearest(arrays, misfits)}")
    weights, *others = (chosen := _preferred(fitting)).values()
    if not all(array.isfinite().all() for array in weights.values()):
        raise InputError(f"{file}: some of its weights are infinite or not a number")
    if not all(_same(weights, other) for other in others):
        places = " and ".join(f"'{prefix}'" for prefix in chosen)
        raise InputError(f"{file}: holds different weights for {name} under {places}; {ADVICE}")
    network.load_state_dict(weights)


def fitted(network: Any, arrays: Arrays) -> Arrays:
    """The arrays as the network's state dict. timm renames them, and adapts them to the image size.

    timm's own loader would leave a layer random if the file lacked it.
    """
    adapt = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    try:
        arrays = adapt(dict(arrays), network) if adapt else arrays
    except Exception as error:
        raise MisfitError(f"timm cannot convert them ({error!r})", math.inf) from None
    wanted = network.state_dict()
    given = {key: array for key, array in wanted.items() if key.endswith("num_batches_tracked")}
    given |= {key: array for key, array in arrays.items() if key in wanted}
    if missing := [key for key in wanted if key not in given]:
        raise MisfitError(f"{len(missing)} arrays are missing, such as {missing[0]}", len(missing))
    for key, array in wanted.items():
        if given[key].shape != array.shape:
            raise MisfitError(f"{key} is {list(given[key].shape)}, and not {list(array.shape)}")
    known, classifier = wanted | dict(network.named_buffers()), network.pretrained_cfg["classifier"]
    if surplus := [key for key in arrays if key not in known and not key.startswith(classifier)]:
        raise MisfitError(f"{len(surplus)} arrays are left over, such as {surplus[0]}")
    return given


class _Ignored:
    """Stands in for each class and function that a checkpoint names, so that none of them runs."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _read(file: Path) -> Arrays:
    """Every tensor in a file, named by the keys that lead to it."""
    foreign: list[str] = []
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        if zipfile.is_zipfile(file):
            foreign = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
        with torch.serialization.safe_globals([(_Ignored, name) for name in foreign]):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:
        content = None  # torch's own message advises running the file's code.
    if arrays := dict(_tensors(content, "")):
        return arrays
    if foreign:
        cause = f"its weights cannot be read without running its code ({', '.join(foreign[:3])})"
    else:
        cause = f"it is damaged, or not a {file.suffix} file that holds a dict of tensors"
    raise InputError(f"{file}: {cause}; {ADVICE}")


def _tensors(content: object, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield name.removesuffix("."), content.detach()
    elif isinstance(content, Mapping):
        for key, value in content.items():
            yield from _tensors(value, f"{name}{key}.")


def _prefixes(arrays: Arrays, least: int) -> list[str]:
    """Those that enough names begin with to be a whole network, the empty one included."""
    counts = Counter(
        prefix
        for name in arrays
        for prefix in accumulate((f"{part}." for part in name.split(".")[:-1]), initial="")
    )
    return [prefix for prefix, count in counts.items() if count >= least]


def _preferred(fitting: dict[str, Arrays]) -> dict[str, Arrays]:
    for wrapper in PREFERRED_WRAPPERS:
        if inside := {prefix: one for prefix, one in fitting.items() if prefix.startswith(wrapper)}:
            return inside
    return fitting


def _same(weights: Arrays, other: Arrays) -> bool:
    return all(torch.equal(array, other[name]) for name, array in weights.items())


def _nearest(arrays: Arrays, misfits: dict[str, MisfitError]) -> str:
    """What is wrong under the prefix that lacks the fewest arrays, and what the file holds."""
    found = f"the file has {len(arrays)} arrays, such as {next(iter(arrays), 'none')}"
    advice = "check model.architecture"
    if not misfits:
        return f"{found}, which are too few; {advice}"
    prefix = min(misfits, key=lambda one: misfits[one].missing)
    place = f"under '{prefix}', " if prefix else ""
    return f"{place}{misfits[prefix]}; {found}; {advice}"
