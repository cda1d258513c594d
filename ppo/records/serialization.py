"""Python and NumPy data as the tensors and plain values that a checkpoint holds, and back.

A value with no plain form of its own becomes a tagged dict, which names its kind.
"""

import dataclasses
import random
from collections import defaultdict, deque
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ppo.arrays import ArrayDict

KIND = "__kind__"
ON_GPU = "on a GPU"  # the tag around a tensor or a generator that was there
SCALARS = (bool, int, float, str, type(None))
_GENERATORS = (np.random.Generator, np.random.RandomState, torch.Generator, random.Random)


class NotRebuildable(Exception):
    """A saved value can only be loaded into an object like it, and there is none."""


def to_plain(value: Any) -> Any:
    """Return the saved form of `value`. TypeError names the first type that has none."""
    return Saver().save(value)


def from_plain(saved: Any, current: Any = None) -> Any:
    """Return the value that was saved. Where `current` can take it, that is changed in place."""
    return Restorer().restore(saved, current)


def tagged(kind: str, content: Any) -> dict[str, Any]:
    return {KIND: kind, "content": content}


def kind_of(saved: Any) -> str | None:
    """Return the tag of a saved value, or None if it is plain."""
    return saved.get(KIND) if isinstance(saved, dict) else None


def has_state_dict(value: Any) -> bool:
    is_instance = not isinstance(value, type)
    return is_instance and hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def same_plain(first: Any, second: Any) -> bool:
    """Return whether two saved forms are equal. Here NaN equals NaN, and devices play no part."""
    first, second = (x["content"] if kind_of(x) == ON_GPU else x for x in (first, second))
    if type(first) is not type(second):
        return False
    if kind_of(first) == kind_of(second) == "set":
        return sorted(map(repr, first["content"])) == sorted(map(repr, second["content"]))
    if isinstance(first, dict):
        return list(first) == list(second) and all(map(same_plain, first.values(), second.values()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(same_plain, first, second))
    if isinstance(first, torch.Tensor):
        if (first.shape, first.dtype) != (second.shape, second.dtype):
            return False
        first, second = first.to_dense(), second.to_dense()
        return first.equal(second) or bool(
            ((first == second) | ((first != first) & (second != second))).all()
        )
    return bool(first == second or (first != first and second != second))


class Saver:
    """Turns data into its saved form, which shares no memory with it."""

    def save(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if isinstance(value, torch.Tensor):
            return value.detach().as_subclass(torch.Tensor).to("cpu", copy=True)
        if type(value) in (list, tuple) or isinstance(value, dict | deque | set):
            return self.save_items(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufOU":
            if value.dtype.kind in "biuf":
                content = torch.tensor(np.array(value, order="C"))
            else:
                content = self.save(value.tolist())
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return tagged(kind, (content, value.dtype.str))
        if type(value) is bytes:
            return tagged("bytes", value.hex())
        if isinstance(value, ArrayDict):
            return tagged("parts", self.save(value.parts))
        if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            return tagged("generator", to_plain(_generator_state(value)))
        return self.save_object(value)

    def save_items(self, container: Any) -> Any:
        """Save the content of a list, tuple, dict, deque or set, but not its exact class."""
        if isinstance(container, dict):
            if KIND not in container and all(type(key) in (str, int) for key in container):
                return {key: self.save(item) for key, item in container.items()}
            return tagged("dict", [(self.save(k), self.save(v)) for k, v in container.items()])
        items = [self.save(item) for item in container]
        if isinstance(container, deque):
            return tagged("deque", (items, container.maxlen))
        if isinstance(container, set | frozenset):
            return tagged("set", items)
        return items if isinstance(container, list) else tuple(items)

    def save_object(self, value: Any) -> Any:
        """Save what is neither a number, an array, a container nor a random generator."""
        if has_state_dict(value):
            return tagged("state", self.save(value.state_dict()))
        is_dataclass = dataclasses.is_dataclass(value) and hasattr(value, "__dict__")
        if is_dataclass or isinstance(value, SimpleNamespace):
            return tagged("fields", self.save(vars(value)))
        raise TypeError(type(value).__name__)


class Restorer:
    """Turns a saved form back into data, in place where it can, so that references to it hold."""

    def restore(self, saved: Any, current: Any = None) -> Any:
        if isinstance(saved, torch.Tensor):
            return _restore_tensor(saved, current)
        if isinstance(saved, tuple):
            return tuple(self._restore_each(saved, current))
        if isinstance(saved, list):
            target = current if isinstance(current, list) else []
            target[:] = self._restore_each(saved, current)
            return target
        if not isinstance(saved, dict):
            return saved
        if KIND in saved:
            return self.restore_tagged(saved[KIND], saved["content"], current)
        return self._restore_dict(saved.items(), current)

    def restore_tagged(self, kind: str, content: Any, current: Any) -> Any:
        match kind:
            case "dict":
                return self._restore_dict(((self.restore(k), v) for k, v in content), current)
            case "array" | "scalar":
                values, dtype = self.restore(content)
                array = np.array(values.numpy() if torch.is_tensor(values) else values, dtype)
                return _restore_array(array, current) if kind == "array" else array[()]
            case "bytes":
                return bytes.fromhex(content)
            case "parts":
                return ArrayDict(self.restore(content, getattr(current, "parts", None)))
            case "deque":
                items, longest = self._restore_each(content[0], current), content[1]
                if not isinstance(current, deque) or current.maxlen != longest:
                    return deque(items, longest)
                current.clear()
                current.extend(items)
                return current
            case "set":
                members = current if isinstance(current, set) else set()
                members.clear()
                members.update(self.restore(content))
                return members
            case "generator":
                return _restore_generator(from_plain(content), current)
            case "state" if has_state_dict(current):
                current.load_state_dict(self.restore(content))
                return current
            case "fields" if hasattr(current, "__dict__"):
                for name, item in content.items():
                    vars(current)[name] = self.restore(item, vars(current).get(name))
                return current
        raise NotRebuildable(kind)

    def _restore_each(self, saved: Iterable[Any], current: Any) -> list[Any]:
        olds = iter(list(current) if isinstance(current, list | tuple | deque) else [])
        return [self.restore(item, next(olds, None)) for item in saved]

    def _restore_dict(self, saved: Iterable[tuple[Any, Any]], current: Any) -> dict[Any, Any]:
        target = current if isinstance(current, dict) else {}
        factory = target.default_factory if isinstance(target, defaultdict) else None
        items = {}
        for key, item in saved:
            old = target.get(key)
            if old is None and factory is not None and isinstance(item, dict):
                old = factory()  # it knows the class of the values, such as Counter
            items[key] = self.restore(item, old)
        target.clear()
        for key, item in items.items():
            target[key] = item
        return target


def _restore_tensor(saved: torch.Tensor, current: Any) -> torch.Tensor:
    if not isinstance(current, torch.Tensor):
        return saved.clone()
    if (current.shape, current.dtype) != (saved.shape, saved.dtype):
        return saved.to(current.device, copy=True)
    if not same_plain(to_plain(current), saved):  # an expanded constant cannot be written to
        current.detach().copy_(saved)
    return current


def _restore_array(array: Any, current: Any) -> Any:
    fits = isinstance(current, np.ndarray) and current.shape == array.shape
    if not fits or current.dtype != array.dtype or not current.flags.writeable:
        return array
    current[...] = array
    return current


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _restore_generator(state: Any, current: Any) -> Any:
    """Set a random generator's state. The form of the state tells which library it is from."""
    if isinstance(state, dict):
        if not isinstance(current, np.random.Generator):
            current = np.random.Generator(getattr(np.random, state["bit_generator"])())
        current.bit_generator.state = state
        return current
    if isinstance(state, tuple) and isinstance(state[0], int):
        current = current if isinstance(current, random.Random) else random.Random()
        current.setstate(state)
        return current
    kind: Any = torch.Generator if isinstance(state, torch.Tensor) else np.random.RandomState
    current = current if isinstance(current, kind) else kind()
    try:
        current.set_state(state)
    except RuntimeError:  # a CPU's generator and a GPU's cannot take each other's state
        raise NotRebuildable("generator") from None
    return current
