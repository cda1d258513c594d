"""Checksums of everything that an env holds, by which a resume tells whether it is back as it was.

A replay shows only that one episode went as before. What the env carries into later episodes, such
as a counter or a physics engine's caches, shows here.
"""

import inspect
import io
import logging
import pickle
import sys
import threading
import warnings
import zlib
from collections import deque
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ppo import arrays
from ppo.envs.backends.bookkeeping import write_only_attributes
from ppo.envs.layers import layers
from ppo.system.closures import closure_of

# By attribute: a checksum, or a description of the first thing in it that cannot be looked into.
Inventory = dict[str, int | str]

_MOST_OBJECTS = 200_000  # in one attribute
_MOST_NUMBERS = 2**20  # of a larger array, so many are read, evenly spread
_MOST_SEEDS = 2**64  # a larger seed is from the operating system, which gives 128 bits
_SCALARS = {bool, int, float, complex, str, type(None)}
_WITHOUT_STATE = (
    type,
    ModuleType,
    BuiltinFunctionType,
    np.ufunc,
    EnvSpec,
    logging.Logger,
    type(threading.Lock()),
    type(threading.RLock()),
)
# Wrappers that only watch the env.
_WATCHERS = {"PassiveEnvChecker", "OrderEnforcing", "RecordEpisodeStatistics", "RecordVideo"}
# Wrappers of a game that keep only what its next step or reset sets anew.
_GAME_WRAPPERS = ("pettingzoo.utils.", "ppo.envs.games.")
# The helpers of our own wrapper, which hold nothing of the env.
_OUR_READERS = ("ActionRepeat._masks", "ActionRepeat._infos")
# Simulators that a seeded reset is known to clear, and envs that build theirs anew at each reset.
_CLEARED_BY_RESET = {"MjData", "ALEInterface"}
_REBUILT_BY_RESET = {"gymnasium.envs.box2d.lunar_lander"}
_FOR_DRAWING = {"Surface", "Font", "Clock"}  # of pygame
# Libraries whose pickles leave out nothing but caches.
_PICKLED_WHOLE = {"numpy", "pandas", "scipy", "torch", *sys.stdlib_module_names}


class _Opaque(Exception):
    """Raised for a value whose state cannot be read. The message describes it."""


def take_inventory(env: gym.Env[Any, Any]) -> Inventory:
    """Return the checksums of an env and its wrappers."""
    inventory: Inventory = {}
    all_layers = layers(env)
    records = write_only_attributes(all_layers)
    for layer in all_layers:
        kind = type(layer)
        is_watcher = kind.__name__ in _WATCHERS and kind.__module__.startswith("gymnasium.")
        if is_watcher or kind.__module__.startswith(_GAME_WRAPPERS):
            continue
        for attribute, value in _variables(layer).items():
            if attribute in records:
                continue
            name = f"{kind.__name__}.{attribute}"
            while name in inventory:  # the same wrapper twice
                name += "'"
            try:
                inventory[name] = _checksum(value, known=all_layers)
            except _Opaque as error:
                if kind.__module__ not in _REBUILT_BY_RESET:
                    inventory[name] = str(error)
    return inventory


def first_change(before: Inventory, now: Inventory) -> str | None:
    """Name an attribute that differs. One that only one of them has does so too."""
    names = (name for name in before | now if not name.startswith(_OUR_READERS))
    return next((name for name in names if before.get(name) != now.get(name)), None)


def first_opaque(inventory: Inventory) -> str | None:
    """Describe an attribute that could not be looked into."""
    found = (f"{name} holds {what}" for name, what in inventory.items() if isinstance(what, str))
    return next(found, None)


def _variables(layer: Any) -> dict[str, Any]:
    """Return the attributes of an env or wrapper, and the outer variables that its methods use."""
    found = dict(vars(layer))
    found.pop("_cached_spec", None)
    found.pop("_skip_agent_selection", None)  # which PettingZoo adds when the first agent leaves
    for kind in type(layer).__mro__[:-1]:
        if kind.__module__.partition(".")[0] in ("gymnasium", "typing", "ppo"):
            continue
        for name, value in vars(kind).items():
            if isinstance(value, FunctionType):
                for used in value.__code__.co_names:
                    if _is_data(used, value.__globals__.get(used)):
                        found.setdefault(f"{used} (a global)", value.__globals__[used])
                for used, held in closure_of(value).items():
                    if _is_data(used, held):
                        found.setdefault(f"{used} (in a closure)", held)
            elif _is_data(name, value):
                found.setdefault(name, value)
    return found


def _is_data(name: str, value: Any) -> bool:
    is_code = callable(value) or inspect.ismodule(value) or hasattr(type(value), "__get__")
    return value is not None and not is_code and not name.startswith(("__", "_abc_"))


def _checksum(value: Any, known: list[Any]) -> int:
    """Return a checksum of all that `value` leads to, apart from the objects in `known`."""
    seen = {id(layer): layer for layer in known}  # holding an object keeps its id from being reused
    pending, total, count = [value], 0, 0
    while pending:
        count += 1
        if count + len(pending) > _MOST_OBJECTS:
            raise _Opaque(f"over {_MOST_OBJECTS:,} objects")
        item = pending.pop()
        try:
            content = _content(item)
            if content is not None:
                total = zlib.crc32(content, total)
            elif id(item) not in seen:
                seen[id(item)] = item
                total = zlib.crc32(type(item).__name__.encode(), total)
                pending.extend(_children(item))
        except Exception:  # whatever an env holds, looking at it must not end the run
            raise _Opaque(f"a {type(item).__name__}") from None
    return total


def _content(item: Any) -> bytes | None:
    """Return the bytes of a value that leads to no other objects, or else None."""
    if _is_flat(item):
        return ascii(item).encode()
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    if arrays.is_tensor(item):
        item = arrays.to_numpy(item)
    if isinstance(item, np.ndarray | np.generic) and not item.dtype.hasobject:
        return np.asarray(item).flat[:: item.size // _MOST_NUMBERS + 1].tobytes()
    if isinstance(item, gym.Space) and not _generators_of(item):
        return b""
    if type(item).__module__.startswith("pygame.") and type(item).__name__ in _FOR_DRAWING:
        return b""
    is_log_file = isinstance(item, io.IOBase) and (item.closed or not item.readable())
    if isinstance(item, _WITHOUT_STATE) or type(item).__name__ in _CLEARED_BY_RESET or is_log_file:
        return b""
    return None


def _is_flat(item: Any) -> bool:
    if type(item) in (list, tuple):
        return _SCALARS.issuperset(map(type, item))
    return type(item) in _SCALARS


def _children(item: Any) -> list[Any]:
    """Return the objects that make up an item's state."""
    if type(item) in (list, tuple, deque):
        return list(item)
    if type(item) is dict:
        return [*item, *item.values()]
    if type(item) in (set, frozenset):  # whose order differs between processes
        return sorted(item, key=ascii)
    if isinstance(item, FunctionType):
        return list(closure_of(item).values())
    if isinstance(item, gym.Space):
        return _generators_of(item)
    if isinstance(item, MethodType):
        return [item.__self__]
    if isinstance(item, np.random.Generator):  # whose first seed a restored copy does not know
        return [item.bit_generator.state]
    return [*_pickled(item), *_left_out_of_pickle(item)]


def _generators_of(space: gym.Space[Any]) -> list[Any]:
    """Return the generators of a space, and of those inside it, that were given a seed.

    One without a seed differs in every run, even if it only gave a placeholder, as in MiniGrid.
    """
    inner = vars(space).get("spaces", ())
    parts = inner.values() if isinstance(inner, dict) else inner
    found = [generator for part in parts for generator in _generators_of(part)]
    generator = vars(space).get("_np_random")
    if generator is not None and generator.bit_generator.seed_seq.entropy < _MOST_SEEDS:
        found.append(generator)
    return found


def _pickled(item: Any) -> list[Any]:
    """Return what pickle would store of an object, which covers slots and state kept in C."""
    with warnings.catch_warnings(action="ignore"):
        pieces = item.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    if isinstance(pieces, str):  # the name of a constant
        return [pieces]
    return [list(piece) if isinstance(piece, Iterator) else piece for piece in pieces[1:]]


def _left_out_of_pickle(item: Any) -> list[Any]:
    """Return the attributes of an object that chooses what is pickled, as `EzPickle` does."""
    kind = type(item)
    hooks = ("__getstate__", "__reduce__", "__reduce_ex__")
    chooses = any(getattr(kind, hook) is not getattr(object, hook) for hook in hooks)
    if not chooses or kind.__module__.partition(".")[0] in _PICKLED_WHOLE:
        return []
    return list(getattr(item, "__dict__", {}).values())
