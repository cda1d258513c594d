"""Turning large batches of bytes into floats, always in the same memory.

A minibatch of images takes tens of megabytes as floats. Freed and allocated anew for each step,
it leaves holes in glibc's heap that are just too small for the next one, and the process grows.
Tuning glibc with `mallopt`, as a run does, saves page faults but does not prevent this.
"""

import weakref
from collections import deque

import numpy as np
import torch
from numpy.typing import NDArray

_LEAST_NUMBERS = 2**20
_ALIGNMENT = 64  # bytes, as torch's own: a kernel's rounding may depend on it
_spare: deque[NDArray[np.float32]] = deque(maxlen=1)


def as_floats(source: torch.Tensor) -> torch.Tensor:
    """Return `source.float()`, in reused memory if it is large.

    The memory is used again only once nothing refers to the result.
    """
    if not _runs_plainly(source) or (count := source.numel()) < _LEAST_NUMBERS:
        return source.float()
    block = _take_block(count)
    lent = block[:count]
    weakref.finalize(lent, _spare.append, block)
    strides = torch.empty_like(source, device="meta").stride()
    return torch.from_numpy(lent).as_strided(source.shape, strides).copy_(source)


def _runs_plainly(source: torch.Tensor) -> bool:
    """Whether this is a CPU tensor that no tracer watches: one must see a plain conversion."""
    watched = torch.compiler.is_compiling() or torch.overrides.has_torch_function((source,))
    return not watched and type(source) is torch.Tensor and source.is_cpu


def _take_block(count: int) -> NDArray[np.float32]:
    """The spare block if it has room for `count` floats, and otherwise a new, aligned one."""
    try:
        if len(block := _spare.pop()) >= count:
            return block
    except IndexError:
        pass
    block = np.empty(count + _ALIGNMENT, np.float32)
    return block[-block.ctypes.data % _ALIGNMENT // block.itemsize :]
