"""Treating a nested space as a flat dict of its parts: the leaves of its Dicts and Tuples."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ppo import arrays
from ppo.arrays import Array, ArrayDict
from ppo.errors import ConfigError, did_you_mean
from ppo.spaces.batching import as_batch
from ppo.spaces.kinds import ARRAY_SPACES, Space, is_text

_HINTS = {
    "Sequence": "Pad it to a Box of a fixed length, with a MultiBinary that marks the real entries",
    "Graph": "Give its nodes and its adjacency matrix as Boxes of a fixed size",
    "OneOf": "Use a Dict of all its spaces, with a Discrete that says which one counts",
    "Text": "Choose among texts with a Discrete space, or among tokens with a MultiDiscrete one",
}
_OTHER_HINT = "Convert it to a Box, Discrete, MultiDiscrete or MultiBinary space"

_Path = tuple[Any, ...]


class Layout:
    """Names the parts of a space, and converts between nested values and packed arrays.

    A part is named by its keys and positions, joined by dots; a plain space's one part by "".

    Dict keys are sorted, so the order in which a Dict was built plays no part.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.parts: dict[str, Space] = {}
        self._paths: dict[str, _Path] = {}
        for path, part in _walk(space, ()):
            if (name := _name(path)) in self.parts:
                raise ConfigError(f"two parts of the space {space} are named {name!r}", "env.id")
            self.parts[name], self._paths[name] = part, path

    def check_supported(self, role: str) -> None:
        """Raise unless every part can serve in its `role`: "observation" or "action"."""
        if not self.parts:
            raise ConfigError(f"the {role} space, {self.space}, is empty", "env.id")
        for name, part in self.parts.items():
            if not isinstance(part, ARRAY_SPACES) and not (role == "observation" and is_text(part)):
                kind, where = type(part).__name__, f" (at {name!r})" if name else ""
                raise ConfigError(
                    f"{kind} {role}s{where} are not supported. {_HINTS.get(kind, _OTHER_HINT)}, "
                    f"in a gymnasium.{role.title()}Wrapper under env.wrappers",
                    "env.id",
                )

    def select(self, keys: Sequence[str], config_key: str | None = None) -> list[str]:
        """The names of the parts at or below `keys`."""
        if not self.nested:
            raise ConfigError(f"needs Dict or Tuple observations, not {self.space}", config_key)
        for key in keys:
            if not any(is_below(name, key) for name in self.parts):
                hint = did_you_mean(key, self.parts) or f" Its parts: {', '.join(self.parts)}"
                raise ConfigError(f"the observation has no part {key!r}.{hint}", config_key)
        return [name for name in self.parts if any(is_below(name, key) for key in keys)]

    def below_root(self) -> dict[str, Space]:
        """Every space inside this one by its name: the parts, and the Dicts and Tuples of them."""
        paths = [path[:n] for path in self._paths.values() for n in range(1, len(path) + 1)]
        root: Any = self.space
        return {_name(path): functools.reduce(operator.getitem, path, root) for path in paths}

    def part_of(self, value: Any, name: str) -> Any:
        """One part of a nested value of the space."""
        return functools.reduce(operator.getitem, self._paths[name], value)

    def holds(self, value: Any, name: str) -> bool:
        """Whether a value of the space has the keys that lead to a part."""
        try:
            self.part_of(value, name)
        except (KeyError, IndexError, TypeError):
            return False
        return True

    def pack(self, parts: Mapping[str, Any]) -> Array:
        """Pack arrays by part name into an ArrayDict, or into a plain space's one array."""
        return ArrayDict(dict(parts)) if self.nested else parts[""]

    def batch(self, value: Any, name: str = "observation") -> tuple[Array, bool]:
        """Check and pack one value or many. Returns the batch, and whether it was one value."""
        batch, single = as_batch(value, self.space, name)
        parts = {n: self.part_of(batch, n) for n in self._paths}
        texts = {n: np.array(part, object) for n, part in parts.items() if isinstance(part, tuple)}
        return self.pack(parts | texts), single

    def join(self, parts: Mapping[str, Any]) -> Any:
        """Nest values by part name in dicts and tuples, as the space nests its parts."""
        return _nest(self.space, (), parts)

    def join_spaces(self, parts: Mapping[str, Space]) -> Space:
        """Build a space like this one from other parts. A Dict key without any is left out."""
        return _nest_spaces(self.space, (), parts)

    def members(self, batch: Array) -> list[Any]:
        """Unpack a batch of NumPy arrays into a list of members of the space."""
        if not self.nested:
            return _part_members(batch, self.space)
        columns = [_part_members(batch[name], part) for name, part in self.parts.items()]
        rows = zip(*columns, strict=True)
        return [self.join(dict(zip(self.parts, row, strict=True))) for row in rows]

    def nested_batch(self, batch: Array) -> Any:
        """Unpack a batch into dicts and tuples of arrays, as a vector env takes them."""
        return self.join(arrays.named(batch))


def is_below(name: str, key: str) -> bool:
    """Whether the part `name` is `key` itself, or is nested inside it."""
    return name == key or name.startswith(f"{key}.")


def array_name(kind: str, part: str) -> str:
    """Name the array that holds one part of a value, such as "observation.arm.joints"."""
    return f"{kind}.{part}" if part else kind


def _name(path: _Path) -> str:
    return ".".join(map(str, path))


def _walk(space: Space, path: _Path) -> Iterator[tuple[_Path, Space]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _walk(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _walk(part, (*path, index))
    else:
        yield path, space


def _nest(space: Space, path: _Path, parts: Mapping[str, Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, (*path, key), parts) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, (*path, i), parts) for i, part in enumerate(space.spaces))
    return parts[_name(path)]


def _nest_spaces(space: Space, path: _Path, parts: Mapping[str, Space]) -> Space:
    if isinstance(space, spaces.Dict):
        kept = [k for k in space.spaces if any(is_below(n, _name((*path, k))) for n in parts)]
        return spaces.Dict([(key, _nest_spaces(space[key], (*path, key), parts)) for key in kept])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_nest_spaces(s, (*path, i), parts) for i, s in enumerate(space.spaces))
    return parts.get(_name(path), space)


def _part_members(batch: Any, space: Space) -> list[Any]:
    if isinstance(space, spaces.Discrete):
        return list(batch.tolist())  # ints, which envs check faster than NumPy's
    return list(batch) if batch.ndim > 1 else list(map(np.asarray, batch))
