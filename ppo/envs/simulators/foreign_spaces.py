"""Gymnasium spaces for a simulator that has space classes of its own, or none."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ppo import arrays
from ppo.errors import ConfigError
from ppo.spaces.kinds import Space


def gymnasium_space(space: Any) -> Space:
    """Convert a space that has the attributes of a Dict, a Discrete or a Box."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return spaces.Dict({key: gymnasium_space(part) for key, part in parts.items()})
    if hasattr(space, "low") and hasattr(space, "high"):
        low, high = (np.broadcast_to(bound, space.shape) for bound in (space.low, space.high))
        return _box(low, high, np.dtype(getattr(space, "dtype", np.float32)))
    if type(space).__name__ == "Discrete":
        return spaces.Discrete(int(space.n))
    raise ConfigError(
        f"the simulator's space {space!r:.80} is not a Box, a Discrete or a Dict of those. Declare "
        "single_observation_space and single_action_space with gymnasium.spaces",
        "env.id",
    )


def first_row(batched: Any) -> spaces.Box:
    """Return one env's part of a Box for a whole batch."""
    whole = gymnasium_space(batched)
    assert isinstance(whole, spaces.Box)
    return _box(whole.low[0], whole.high[0], np.dtype(whole.dtype))


def space_of(batch: Any) -> Space:
    """Return the unbounded space of one env, from a batch of its observations."""
    if isinstance(batch, Mapping):
        return spaces.Dict({key: space_of(part) for key, part in batch.items()})
    example = arrays.to_numpy(batch[0])
    return unbounded(example.shape, example.dtype if example.dtype.kind in "iuf" else np.float32)


def unbounded(shape: tuple[int, ...], dtype: Any = np.float32) -> spaces.Box:
    return _box(np.full(shape, -np.inf), np.full(shape, np.inf), np.dtype(dtype))


def _box(low: Any, high: Any, dtype: np.dtype[Any]) -> spaces.Box:
    """Return a Box. For integers, an infinite bound becomes the dtype's own."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        low, high = (np.clip(x, limits.min, min(limits.max, 2**62)) for x in (low, high))
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype.type)
