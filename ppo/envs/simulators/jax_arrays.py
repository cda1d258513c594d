"""Passing arrays between JAX and torch without a copy."""

import importlib
from contextlib import nullcontext
from typing import Any

import numpy as np

from ppo.arrays import Array


def is_jax_array(value: Any) -> bool:
    return type(value).__module__.startswith("jax") and hasattr(value, "__dlpack__")


def from_jax(array: Any) -> Any:
    import torch

    return torch.from_dlpack(array)  # type: ignore[attr-defined]


def to_jax(tensor: Any) -> Any:
    import torch

    # torch hands a tensor over only from its current GPU.
    with torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext():
        return importlib.import_module("jax.dlpack").from_dlpack(tensor.contiguous())


def like(values: Array, array: Any) -> Any:
    """Return NumPy `values` as an array of the library, the dtype and the device of `array`."""
    return 0 * array + np.asarray(values, array.dtype)
