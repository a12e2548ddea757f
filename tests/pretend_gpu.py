"""A second device that computes on the CPU, but is as strict as a GPU about where tensors are.

Torch cannot unregister a device, so import this only in a process of its own.
"""

import sys
import traceback
from collections import Counter
from contextlib import contextmanager

import safetensors.torch
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from fedcss import device

_setup_privateuseone_for_python_backend("far")
FAR, CPU = torch.device("far", 0), torch.device("cpu")
aten = torch.ops.aten
CROSSING = (aten._to_copy, aten.copy_, aten.index, aten.index_put, aten.index_put_)
READING = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.bincount, aten.equal)


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = (values.shape, values.stride(), values.storage_offset())
        far = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=FAR)
        far.values = values
        return far

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return Strict().__torch_dispatch__(operator, types, args, kwargs)

    def tolist(self):
        return self.cpu().tolist()


def tensors_in(values):
    """An operator's arguments nest only in lists, so torch's slow pytrees are not needed."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def mapped(kind, change, value):
    if type(value) in (list, tuple):
        return type(value)(mapped(kind, change, one) for one in value)
    return change(value) if isinstance(value, kind) else value


class Strict(TorchDispatchMode):
    """`waits` counts, by line, what would make the host wait for a GPU within the training loop."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, kind = kwargs or {}, operator.overloadpacket
        tensors = list(tensors_in([*args, *kwargs.values()]))
        far = [one for one in tensors if isinstance(one, Far)]
        near = [one for one in tensors if not isinstance(one, Far) and one.dim()]
        target = kwargs.get("device")
        there = target.type == FAR.type if target else bool(far)
        if (random := kwargs.get("generator")) and (random._cdata in FAR_GENERATORS) != there:
            raise RuntimeError(f"{operator} got a generator of the other device")
        if not (far or there):
            return operator(*args, **kwargs)
        if far and near and not (kind is aten.copy_ or (kind in CROSSING and args[0] is far[0])):
            raise RuntimeError(f"{operator} got tensors on two devices")
        masks = kind in CROSSING[2:] and any(one.dtype == torch.bool for one in tensors_in(args[1]))
        if kind in READING or masks or not there or (near and not kwargs.get("non_blocking")):
            self.note(operator)
        plain_args = mapped(Far, lambda one: one.values, args)
        plain_kwargs = {
            key: mapped(Far, lambda one: one.values, one) for key, one in kwargs.items()
        }
        result = operator(*plain_args, **plain_kwargs | ({"device": CPU} if target else {}))
        if not there or (kind is aten.copy_ and not isinstance(args[0], Far)):
            return result
        result = mapped(torch.Tensor, Far, result)
        if result is None:
            return result
        return return_and_correct_aliasing(operator, args, kwargs, result) if far else result

    def note(self, operator):
        stack = ((frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()))
        calls = [(code, line) for code, line in stack if "/fedcss/" in code.co_filename]
        names = {code.co_name for code, _ in calls}
        if "train_round" in names and "with_weights" not in names:  # The teacher moves in once.
            self.waits[f"{calls[0][0].co_filename}:{calls[0][1]} {operator}"] += 1


FAR_GENERATORS = {}


def seeded(seed, on="cpu"):
    random = torch.Generator().manual_seed(seed)
    if torch.device(on).type == FAR.type:
        FAR_GENERATORS[random._cdata] = random
    return random


@contextmanager
def pretending():
    """Enter before importing any more of fedcss."""
    device.device, device.seeded, device._precision = lambda: FAR, seeded, lambda _: torch.float32
    torch._C._set_only_lift_cpu_tensors(True)
    safetensors.torch._find_shared_tensors = lambda _: []
    from fedcss.stats import mixtures

    mixtures.BLOCK_VALUES[FAR.type] = mixtures.BLOCK_VALUES["cuda"]
    with torch.autograd.set_multithreading_enabled(False), Strict() as mode:
        yield mode.waits
