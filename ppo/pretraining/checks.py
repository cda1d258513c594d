"""Checking the arrays of demonstrations against the env's spaces, row by row."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ppo.errors import ConfigError
from ppo.pretraining.npz_format import Steps
from ppo.spaces.kinds import Space, is_text

_NUMBERS_PER_CHUNK = 2**20
_ROUNDING = 1e-6  # the share of its size by which an action may pass a bound


def checked_array(steps: Steps, name: str, space: Space, count: int, is_action: bool) -> Any:
    """Return the array `name` as [count, *space.shape], or raise a ConfigError about its fault.

    Axes of length 1 may be missing or extra, and whole numbers may be floats.
    """
    if name not in steps:
        raise ConfigError(f"has no array named {name}. Its arrays: {', '.join(steps):.300}")
    array, shape = steps[name], space.shape or ()
    if array.ndim == 0 or len(array) != count:
        raise ConfigError(
            f"{name} has shape {array.shape}, but there are {count:,} steps. Each array has a row "
            "per step, so the observation after an episode's last action is left out"
        )
    if _without_ones(array.shape[1:]) != _without_ones(shape):
        raise ConfigError(
            f"{name} has shape {array.shape}, but a row of {space} has shape {shape}. Each array "
            "has a row per step, with the episodes one after another"
        )
    array = array.reshape(count, *shape)
    if array.dtype.kind not in ("U" if is_text(space) else "biuf"):
        raise ConfigError(f"{name} holds {array.dtype}, which is not what {space} holds")
    if not is_text(space):
        _check_values(array, name, space, is_action)
    return array


def _refuse_rows(array: NDArray[Any], name: str, is_bad: Callable[[Any], Any], why: str) -> None:
    """Raise a ConfigError about the first entry for which `is_bad` holds."""
    for rows in chunks(len(array), array[0].size):
        if (bad := is_bad(array[rows])).any():
            place = np.unravel_index(bad.argmax(), bad.shape)
            row, value = rows.start + int(place[0]), array[rows][place]
            raise ConfigError(f"{name}, row {row}, holds {value}, {why}")


def chunks(count: int, row_size: int) -> Iterator[slice]:
    """Split so many rows into slices that are small enough to convert at once."""
    rows = max(_NUMBERS_PER_CHUNK // max(row_size, 1), 1)
    return (slice(start, start + rows) for start in range(0, count, rows))


def _check_values(array: NDArray[Any], name: str, space: Space, is_action: bool) -> None:
    if array.dtype.kind == "f":
        largest = np.finfo(np.float32).max
        _refuse_rows(array, name, lambda x: ~(abs(x) <= largest), "which is not a finite number")
        if np.dtype(space.dtype).kind != "f":
            why = f"but {space} holds whole numbers"
            _refuse_rows(array, name, lambda x: x != x.round(), why)
    # Many envs overstep their observations' bounds, which does no harm if the type holds them.
    if not is_action and isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f":
        return
    low, high = _bounds(space, is_action)
    why = f"which is outside {space}"
    if is_action and isinstance(space, spaces.Box):
        why += ". If the env clips its actions, clip these too"
    _refuse_rows(array, name, lambda x: (x < low) | (x > high), why)


def _bounds(space: Space, is_action: bool) -> tuple[Any, Any]:
    """Return the least and the greatest value that a row may hold."""
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if not isinstance(space, spaces.Box) or space.dtype == bool:
        return 0, 1
    if is_action:
        low, high = space.low.astype(float), space.high.astype(float)
        return low - _ROUNDING * abs(low), high + _ROUNDING * abs(high)
    limits = np.iinfo(np.dtype(space.dtype))  # an observation of whole numbers need only fit
    return float(limits.min), float(limits.max)


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]
