"""Turning one observation or many into a batch. The space decides which was given."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ppo.arrays import is_tensor, namespace, to_device
from ppo.spaces.kinds import ARRAY_SPACES, is_text
from ppo.system.readback import is_postponing, refuse_any


def add_batch_dimension(observation: Any, space: spaces.Space[Any]) -> Any:
    """Return `observation` with a leading batch dimension, in the space's dtype.

    A batch is returned as a batch. Tensors stay tensors, on their device; scalars, lists and Pillow
    images become arrays; a Dict or Tuple space gives a dict or tuple of batches. What does not fit
    the space raises ValueError.
    """
    return as_batch(observation, space)[0]


def as_batch(value: Any, space: spaces.Space[Any], name: str = "observation") -> tuple[Any, bool]:
    """Return `value` as a batch, and whether it was a single observation."""
    if isinstance(space, ARRAY_SPACES):
        return _array_batch(value, space, name)
    if isinstance(space, spaces.Dict):
        return _dict_batch(value, space, name)
    if isinstance(space, spaces.Tuple):
        return _tuple_batch(value, space, name)
    if is_text(space):
        if isinstance(value, str):
            return (value,), True
        if _is_sequence(value) and all(isinstance(item, str) for item in value):
            return tuple(value), False
        raise ValueError(f"{name} should be text, but is {value!r}")
    raise ValueError(f"{name}: a {type(space).__name__} space cannot be batched")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _array_batch(value: Any, space: spaces.Space[Any], name: str) -> tuple[Any, bool]:
    shape = space.shape or ()
    array = _to_array(value, name)
    single = tuple(array.shape) == shape
    if not single and (array.ndim == 0 or tuple(array.shape[1:]) != shape):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but its space, {space}, takes {shape} for "
            f"one or {('n', *shape)} for a batch".replace("'n'", "n")
        )
    array = _cast(array, space, name)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low = space.start
        high = low + ((space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)
        if is_tensor(array):
            low, high = to_device(low, array.device), to_device(high, array.device)
        outside = (array < low) | (array > high)
        refuse_any(outside, array, lambda bad: f"{name} {int(bad)} is outside its space, {space}")
        if is_postponing():  # until the check, a bad index must not reach a table on the GPU
            array = array.clip(low, high)
    return (array[None] if single else array), single


def _to_array(value: Any, name: str) -> Any:
    if is_tensor(value):
        return value
    try:
        if isinstance(value, list | tuple) and value and is_tensor(value[0]):
            return namespace(value[0]).stack(value)
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise ValueError(f"{name} has parts of different shapes or types") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} should be numbers, but is {textwrap.shorten(repr(value), 120)}")
    return array


def _cast(array: Any, space: spaces.Space[Any], name: str) -> Any:
    """Convert to the space's dtype. Only floats may be rounded."""
    dtype = np.dtype(space.dtype)
    if array.dtype == dtype:
        return array
    if is_tensor(array):
        cast = array.to(torch_dtype(dtype))
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(dtype)
    if dtype.kind != "f" and cast.dtype != array.dtype:
        refuse_any(
            cast != array,
            array,
            lambda bad: (
                f"{name} has {array.dtype} values that its space, {space}, cannot hold, such as "
                f"{bad.item():.9g}"
            ),
        )
    return cast


def torch_dtype(dtype: Any) -> Any:
    """The torch dtype that matches a NumPy dtype."""
    import torch  # not at the top: env workers use this module too

    return torch.from_numpy(np.empty(0, dtype)).dtype


def _dict_batch(value: Any, space: spaces.Dict, name: str) -> tuple[Any, bool]:
    keys = list(space.spaces)
    listed = _is_sequence(value)
    items = value if listed else [value]
    for item in items:
        if not isinstance(item, Mapping):
            raise ValueError(f"{name} should be a dict with keys {keys}, but is {item!r:.80}")
        if missing := [key for key in keys if key not in item]:
            raise ValueError(f"{name} lacks the key {missing[0]!r}")
        if extra := [key for key in item if key not in keys]:
            raise ValueError(f"{name} has the key {extra[0]!r}, which is not in its space")
    if listed:
        value = {key: [item[key] for item in value] for key in keys}
    parts, single = _parts_batch(value, space.spaces, name, listed)
    return dict(zip(keys, parts, strict=True)), single


def _tuple_batch(value: Any, space: "spaces.Tuple[Any]", name: str) -> tuple[Any, bool]:
    """Batch a value of a Tuple space, which may be its parts or a list of observations.

    Where both readings fit, a tuple is the space's parts, and a list is a list of observations.
    """
    part_spaces = dict(enumerate(space.spaces))
    readings = []
    if _is_sequence(value):
        if len(value) == len(space):
            readings.append((value, False))
        if all(_is_sequence(item) and len(item) == len(space) for item in value):
            columns = [[item[index] for item in value] for index in part_spaces]
            readings.insert(len(readings) if isinstance(value, tuple) else 0, (columns, True))
    errors = []
    for parts, listed in readings:
        try:
            batches, single = _parts_batch(parts, part_spaces, name, listed)
        except ValueError as error:
            errors.append(error)
        else:
            return tuple(batches), single
    raise errors[0] if errors else ValueError(f"{name} should have {len(space)} parts: {space}")


def _parts_batch(
    parts: Any, part_spaces: Mapping[Any, spaces.Space[Any]], name: str, listed: bool
) -> tuple[list[Any], bool]:
    """Batch each part of a Dict or Tuple, and check that they agree on the batch size."""
    results = {
        key: as_batch(parts[key], space, f"{name}[{key!r}]") for key, space in part_spaces.items()
    }
    sizes = {key: "single" if one else _length(batch) for key, (batch, one) in results.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"the parts of {name} disagree on the batch size: {sizes}")
    single = "single" in sizes.values()
    if listed and single:
        raise ValueError(f"{name} is a list whose items are not whole observations")
    return [batch for batch, _ in results.values()], single


def _length(batch: Any) -> int:
    if isinstance(batch, dict):
        batch = tuple(batch.values())
    if isinstance(batch, tuple) and batch and not isinstance(batch[0], str):
        return _length(batch[0])
    return len(batch)
