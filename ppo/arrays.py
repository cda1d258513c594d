"""NumPy arrays and torch tensors handled alike, since an env may speak either.

torch is not imported here: env workers start faster and smaller without it.
"""

import sys
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a torch tensor


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def namespace(array: Array) -> Any:
    """numpy or torch. Both take Python's bool, int and float as dtypes."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def copy(array: Array) -> Array:
    return array.copy() if isinstance(array, np.ndarray) else array.detach().clone()


def convert(value: Any, like: Array, dtype: type) -> Array:
    """A copy of `value`, of the same kind and on the same device as `like`."""
    if isinstance(like, np.ndarray):
        return np.array(to_numpy(value), dtype)
    return namespace(like).as_tensor(value, device=like.device).detach().to(dtype, copy=True)


def per_env(like: Array, value: bool | int | float) -> Array:
    """`value` once for each row of `like`."""
    if isinstance(like, np.ndarray):
        return np.full(len(like), value, np.int64 if type(value) is int else type(value))
    return like.new_full((len(like),), value, dtype=type(value))


def to_numpy(value: Any) -> Any:
    return value.detach().cpu().numpy() if is_tensor(value) else np.asarray(value)


def to_device(source: Array, device: Any) -> Any:
    """`source` as a tensor there. On its way to a GPU it is pinned, so the host does not wait."""
    tensor = sys.modules["torch"].as_tensor(source)
    upload = device.type == "cuda" and not tensor.is_cuda
    return (tensor.pin_memory() if upload else tensor).to(device, non_blocking=upload)


def send(source: Array, into: Any) -> None:
    into.copy_(to_device(source, into.device))
