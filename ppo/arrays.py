"""Operations that work alike on NumPy arrays, torch tensors and dicts of either.

An env may use either library. torch is not imported here: env workers start faster and smaller
without it.
"""

import math
import sys
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

import numpy as np

Array = Any  # a NumPy array, a torch tensor, or an ArrayDict of either

_LARGEST = float(np.finfo(np.float32).max)
_FEW = 200  # entries, below which Python's own functions are quicker than a reduction in NumPy
_METHODS = {"clone", "cpu", "detach", "flatten", "index_select", "numpy", "to"}


class ArrayDict:
    """A batch of nested values: one array for each part, all with the same leading axes.

    A name gives one part. Any other index, `len` and a few tensor methods act on the leading axes
    of all parts, so that code which only moves data about need not know that it is nested.
    """

    def __init__(self, parts: dict[str, Any]) -> None:
        self.parts = parts

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self.parts[index]
        return ArrayDict({name: part[index] for name, part in self.parts.items()})

    def __setitem__(self, index: Any, value: "ArrayDict") -> None:
        for name, part in self.parts.items():
            part[index] = value[name]

    def __len__(self) -> int:
        return len(first(self))

    def __contains__(self, name: str) -> bool:
        return name in self.parts

    def __getattr__(self, method: str) -> Callable[..., "ArrayDict"]:
        if method not in _METHODS:
            raise AttributeError(
                f"a nested value has no {method}. Take one part by its name, or pass the whole "
                "to network.encoder"
            )
        return lambda *args, **kwargs: each(lambda x: getattr(x, method)(*args, **kwargs), self)

    def __repr__(self) -> str:
        return f"ArrayDict({self.parts})"

    def keys(self) -> KeysView[str]:
        return self.parts.keys()

    def values(self) -> ValuesView[Any]:
        return self.parts.values()

    def items(self) -> ItemsView[str, Any]:
        return self.parts.items()


def each(function: Callable[..., Any], value: Array, *others: Array) -> Array:
    """Apply `function` to an array, or to every part of an ArrayDict.

    The matching parts of `others` are passed as further arguments.
    """
    if type(value) is not ArrayDict:
        return function(value, *others)
    return ArrayDict(
        {name: function(part, *(other[name] for other in others)) for name, part in value.items()}
    )


def named(value: Array, name: str = "") -> dict[str, Any]:
    """The parts of a value in a dict, with `name/` before their keys if a name is given.

    A plain array is one part.
    """
    if type(value) is not ArrayDict:
        return {name: value}
    return {f"{name}/{key}" if name else key: part for key, part in value.items()}


def first(value: Array) -> Any:
    """The first part of an ArrayDict, or a plain array itself."""
    return next(iter(value.values())) if type(value) is ArrayDict else value


def take(like: Array, parts: Iterator[Any]) -> Array:
    """Build a value with the structure of `like` from the next items of `parts`."""
    return each(lambda _: next(parts), like)


def concatenate(values: Sequence[Array]) -> Array:
    """Join batches along their first axis."""
    return each(lambda *parts: namespace(parts[0]).concatenate(parts), *values)


def is_tensor(value: Any) -> bool:
    """Whether `value` is a torch tensor, found out without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_text_array(part: Any) -> bool:
    """Whether a part of a batch holds text, which travels as a NumPy array of objects."""
    return isinstance(part, np.ndarray) and part.dtype == object


def equal(first: Array, second: Array) -> bool:
    """Whether two values have the same parts, shapes and elements."""
    ours, theirs = named(to_numpy(first)), named(to_numpy(second))
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[n], theirs[n]) for n in ours)


def any_true(flags: Any) -> bool:
    """Whether any of some bools is set."""
    if type(flags) is np.ndarray:
        return any(flags.tobytes()) if flags.size < _FEW else bool(flags.any())
    return bool(flags.any())


def is_finite(array: Array) -> bool:
    """Whether every entry is finite, also as a float32. NaN fails the comparison."""
    if type(array) is ArrayDict:
        return all(map(is_finite, array.values()))
    if isinstance(array, np.ndarray):
        if array.dtype.kind != "f":
            return True
        # The Euclidean norm is at least as large as every entry, and not finite if one is not.
        if array.size < _FEW and math.hypot(*array.ravel().tolist()) <= _LARGEST:
            return True
        return bool((abs(array) <= np.float32(_LARGEST)).all())
    if not array.is_floating_point() or not array.numel():
        return True
    return float(array.detach().abs().max()) <= _LARGEST


def namespace(array: Array) -> Any:
    """The array's library: numpy or torch. Both take Python's bool, int and float as dtypes."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def copy(array: Array) -> Array:
    """A copy that shares no memory, and no gradient, with the original."""
    if type(array) is ArrayDict:
        return each(copy, array)
    return array.copy() if isinstance(array, np.ndarray) else array.detach().clone()


def snapshot(value: Any) -> Any:
    """A copy of one member of a space, which its env may go on editing."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: snapshot(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(snapshot, value))
    if isinstance(value, str | int | float | np.generic):
        return value
    try:
        return to_numpy(value).copy()
    except Exception:  # not numbers: the check against the space names it, or drops its key
        return value


def convert(value: Any, like: Array, dtype: type) -> Array:
    """A copy of `value`, of the same kind and on the same device as `like`."""
    if isinstance(like := first(like), np.ndarray):
        return np.array(to_numpy(value), dtype)
    return to_device(value, like.device).detach().to(dtype, copy=True)


def per_env(like: Array, value: bool | int | float) -> Array:
    """An array that holds `value` once for each row of `like`, in its library and on its device."""
    if isinstance(like := first(like), np.ndarray):
        return np.full(len(like), value, np.int64 if type(value) is int else type(value))
    return like.new_full((len(like),), value, dtype=type(value))


def rows_where(array: Array, chosen: Any) -> Array:
    """The rows that the NumPy bools `chosen` mark. The host does not wait for a GPU."""
    if isinstance(part := first(array), np.ndarray):
        return array[chosen]
    return array.index_select(0, to_device(chosen.nonzero()[0], part.device))


def where_rows(chosen: Any, value: Array, otherwise: Array) -> Array:
    """The rows of `value` where the bools `chosen` are set, and elsewhere those of `otherwise`."""

    def choose(part: Any, other: Any) -> Any:
        return namespace(part).where(chosen.reshape(-1, *[1] * (part.ndim - 1)), part, other)

    return each(choose, value, otherwise)


def to_numpy(value: Any) -> Any:
    """Convert to NumPy, on the host. The result may share memory with `value`."""
    if type(value) is np.ndarray or value is None:
        return value
    if type(value) is ArrayDict:
        return each(to_numpy, value)
    if not is_tensor(value):
        return np.asarray(value)
    if value.dtype == sys.modules["torch"].bfloat16:  # which NumPy lacks
        value = value.float()
    return value.detach().cpu().numpy()


def to_device(source: Array, device: Any) -> Any:
    """Convert to tensors on `device`. An upload to a GPU is pinned, so the host does not wait."""
    if type(source) is ArrayDict:
        return each(lambda part: to_device(part, device), source)
    tensor = sys.modules["torch"].as_tensor(source)
    upload = device.type == "cuda" and not tensor.is_cuda
    return (tensor.pin_memory() if upload else tensor).to(device, non_blocking=upload)


def send(source: Array, into: Array) -> None:
    """Copy `source` into the tensors of `into`, wherever they are."""
    each(lambda target, part: target.copy_(to_device(part, target.device)), into, source)
