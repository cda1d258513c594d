"""Python and NumPy state as tensors and plain data, and back into the objects that held it."""

import dataclasses
import random
from collections import deque
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ppo.arrays import ArrayDict

_KIND = "__kind__"


def to_plain(value: Any) -> Any:
    """TypeError names the first type that cannot be saved."""
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, torch.Tensor):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(to_plain, value))
    if isinstance(value, dict):
        if all(type(key) in (str, int) for key in value):
            return {key: to_plain(item) for key, item in value.items()}
        return _tagged("dict", list(value.items()))
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufOU":
        numbers = value.dtype.kind in "biuf"
        content = torch.tensor(np.array(value, order="C")) if numbers else value.tolist()
        return _tagged(
            "array" if isinstance(value, np.ndarray) else "scalar", (content, value.dtype.str)
        )
    if isinstance(value, ArrayDict):
        return _tagged("parts", value.parts)
    if isinstance(value, deque):
        return _tagged("deque", (list(value), value.maxlen))
    if isinstance(value, set):
        return _tagged("set", list(value))
    if isinstance(value, np.random.Generator):
        return _tagged("generator", value.bit_generator.state)
    if isinstance(value, np.random.RandomState | torch.Generator):
        return _tagged("generator", value.get_state())
    if isinstance(value, random.Random):
        return _tagged("generator", value.getstate())
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return _tagged("state", value.state_dict())
    if isinstance(value, SimpleNamespace) or (
        dataclasses.is_dataclass(value) and hasattr(value, "__dict__")
    ):
        return _tagged("fields", vars(value))
    raise TypeError(type(value).__name__)


def from_plain(saved: Any, current: Any = None) -> Any:
    """The saved value. Where `current` can take it, that is changed in place and returned.

    A generator or an object can only come back that way; without one, LookupError.
    """
    if isinstance(saved, torch.Tensor):
        if not isinstance(current, torch.Tensor):
            return saved
        if (current.shape, current.dtype) != (saved.shape, saved.dtype):
            return saved.to(current.device)
        current.detach().copy_(saved)
        return current
    if isinstance(saved, list | tuple):
        olds = list(current) if isinstance(current, list | tuple) else []
        olds += [None] * (len(saved) - len(olds))
        items = list(map(from_plain, saved, olds))
        if isinstance(current, list):
            current[:] = items
            return current
        return type(saved)(items)
    if not isinstance(saved, dict):
        return saved
    if _KIND not in saved:
        return _into_dict(saved, current)
    return _untagged(saved[_KIND], saved["content"], current)


def _tagged(kind: str, content: Any) -> dict[str, Any]:
    return {_KIND: kind, "content": to_plain(content)}


def _untagged(kind: str, content: Any, current: Any) -> Any:
    match kind:
        case "dict":
            return _into_dict({from_plain(key): item for key, item in content}, current)
        case "array" | "scalar":
            values, dtype = from_plain(content)
            array = np.array(values.numpy() if isinstance(values, torch.Tensor) else values, dtype)
            if (
                isinstance(current, np.ndarray)
                and (current.shape, current.dtype) == (array.shape, array.dtype)
                and current.flags.writeable
            ):
                current[...] = array
                return current
            return array if kind == "array" else array[()]
        case "parts":
            return ArrayDict(from_plain(content, getattr(current, "parts", None)))
        case "deque":
            return deque(*from_plain(content))
        case "set":
            return set(from_plain(content))
    if current is None:
        raise LookupError(kind)
    if kind == "fields":
        for name, item in content.items():
            vars(current)[name] = from_plain(item, vars(current).get(name))
    elif kind == "state":
        current.load_state_dict(from_plain(content))
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = from_plain(content)
    elif isinstance(current, random.Random):
        current.setstate(from_plain(content))
    else:
        current.set_state(from_plain(content))
    return current


def _into_dict(saved: dict[Any, Any], current: Any) -> dict[Any, Any]:
    """In place, so that a Counter or a defaultdict stays one."""
    target = current if isinstance(current, dict) else {}
    items = {key: from_plain(item, target.get(key)) for key, item in saved.items()}
    target.clear()
    target.update(items)
    return target
