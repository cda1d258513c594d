"""What a rollout's actions and observations show of a run's health.

Each gauge reads the device once per part of a space, and draws no random numbers.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray

from ppo import arrays
from ppo.arrays import Array

Space = spaces.Space[Any]
# The lowest and the highest value of each feature, by part of the observation.
Ranges = dict[str, tuple[NDArray[Any], NDArray[Any]]]

_SAMPLES = 256  # of a rollout: enough to tell a share to within a few percent
_MOST_FEATURES = 4096  # a larger part is a picture, whose single pixels say little
_MOST_MEASUREMENTS = 100  # a longer vector is an embedding, a one-hot code or a flattened board
_STUCK_SHARE = 0.99  # of the steps, on one bound
_NEAR_BOUND = 0.005  # of the range
_MOST_NAMED = 5  # features in one message


def thinned(steps: torch.Tensor) -> torch.Tensor:
    """Return a few hundred evenly spread samples of [time, env, ...], as [sample, ...]."""
    time, envs = steps.shape[:2]
    # An odd stride, since many envs do something special at every second or tenth step.
    time_stride = min(time * envs // _SAMPLES, time) | 1
    env_stride = max(envs // _SAMPLES, 1)
    return steps[::time_stride, ::env_stride].flatten(0, 1)


class ActionBounds:
    """Measures the share of continuous actions that sit on a bound of their Box.

    If actions `only_approach` the bounds, as squashed and beta ones do, being very near counts.
    """

    def __init__(self, parts: Mapping[str, Space], only_approach: bool) -> None:
        self._limits = {}
        for name, space in parts.items():
            if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f":
                low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
                free = (low < high) & (np.isfinite(low) | np.isfinite(high))
                margin = _NEAR_BOUND * (high - low) if only_approach else 0.0
                if free.any():
                    self._limits[name] = (low + margin)[free], (high - margin)[free], free

    def share(self, raw: torch.Tensor, decode: Callable[[torch.Tensor], Array]) -> float | None:
        """Return the share among raw actions, [time, env, ...]; None if there are no bounds."""
        if not self._limits:
            return None
        actions = arrays.named(decode(thinned(raw)))
        hits = []
        for name, (low, high, free) in self._limits.items():
            values = _rows(actions[name])[:, free]
            hits.append((values <= low) | (values >= high))
        return float(np.concatenate(hits, 1).mean())


def most_clipped(
    states: Array, normalized: Iterable[str], limit: float
) -> tuple[float, str] | None:
    """Return the share and the name of the feature that the normaliser clips most often.

    `states` is [time, env, frame, ...]. `normalized` names the parts that are clipped to `limit`.
    """
    parts, found = arrays.named(states), []
    for name in normalized:
        newest = parts[name][:, :, -1]
        if math.prod(newest.shape[2:]) <= _MOST_FEATURES:
            shares = (np.abs(_rows(thinned(newest))) >= limit).mean(0)
            index = np.unravel_index(shares.argmax(), newest.shape[2:] or (1,))
            found.append((float(shares.max()), feature_name(name, index)))
    return max(found, default=None)


def most_saturated(observations: Array, parts: Mapping[str, Space]) -> tuple[float, str] | None:
    """Return the share and the name of the feature that is most often on its Box's bounds.

    A feature that takes no other values, such as a flag, does not count. Nor does one that rests
    on a single bound and now and then leaves it, as a range finder with nothing in sight does.
    """
    values, found = arrays.named(observations), []
    for name, space in parts.items():
        if isinstance(space, spaces.Box) and _is_vector(space) and space.dtype.kind == "f":
            rows = _rows(thinned(values[name]))
            low, high = rows == space.low, rows == space.high
            shares = (low | high).mean(0)
            shares *= (low.any(0) & high.any(0)) | (shares > _STUCK_SHARE)
            # Whole numbers are counts or codes, whose extremes may well be the usual values.
            shares *= ((rows > space.low) & (rows < space.high) & (rows != rows.round())).any(0)
            found.append((float(shares.max()), feature_name(name, [shares.argmax()])))
    return max(found, default=None)


class ConstantFeatures:
    """Tracks which features of the observation have never changed.

    A vector's features count one by one. A picture, a board, an embedding or a choice counts only
    as a whole, since most have entries that rightly stay the same. A part is dropped as soon as it
    is cleared, so this costs nothing once everything has varied.
    """

    def __init__(self, parts: Mapping[str, Space]) -> None:
        self._spaces = parts
        self.watched = [name for name, space in parts.items() if _can_vary(space).any()]
        self.ranges: Ranges = {}

    def ranges_in(self, observations: Array) -> Ranges:
        """Return the ranges of the watched parts in observations, [time, env, ...]."""
        parts, ranges = arrays.named(observations), {}
        for name in self.watched:
            low, high = _rows(torch.stack([parts[name].amin((0, 1)), parts[name].amax((0, 1))]))
            ranges[name] = low, high
        return ranges

    def widen(self, ranges: Ranges) -> None:
        """Add the ranges of further observations."""
        for name, (low, high) in ranges.items():
            if name in self.watched:
                lowest, highest = self.ranges.get(name, (low, high))
                self.ranges[name] = np.minimum(lowest, low), np.maximum(highest, high)
                if not self._constant(name):
                    self.watched.remove(name)
                    del self.ranges[name]

    def count(self) -> int:
        """Return how many features are constant. A whole picture is one."""
        return sum(len(self._constant(name)) for name in self.ranges)

    def describe(self) -> str:
        """Name the constant features."""
        names = []
        for part in self.ranges:
            if _is_vector(self._spaces[part]):
                names += [feature_name(part, [index]) for index in self._constant(part)]
            else:
                names.append(feature_name(part))
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more

    def _constant(self, name: str) -> list[int]:
        low, high = self.ranges[name]
        space = self._spaces[name]
        if _is_vector(space):
            return np.flatnonzero((low == high) & _can_vary(space)).tolist()
        return [0] if (low == high).all() else []


def feature_name(part: str, index: Sequence[int | np.intp] = ()) -> str:
    """Write a feature of a part as Python would index it, or the whole part without an index."""
    name = f"observation[{part[:60]!r}]" if part else "observation"
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def _is_vector(space: Space) -> bool:
    """Whether a part is a row of measurements, and not a picture, a board or an embedding."""
    if not isinstance(space, spaces.Box):
        return False
    return len(space.shape) <= 1 and space.low.size <= _MOST_MEASUREMENTS


def _can_vary(space: Space) -> NDArray[np.bool_]:
    """Return for each feature whether its space allows it two values. Text is not watched."""
    if isinstance(space, spaces.Box):
        return np.ravel(space.low < space.high)
    if isinstance(space, spaces.Discrete):
        return np.ravel(space.n > 1)
    if isinstance(space, spaces.MultiDiscrete):
        return np.ravel(space.nvec > 1)
    return np.ravel(isinstance(space, spaces.MultiBinary))


def _rows(samples: torch.Tensor) -> NDArray[Any]:
    """Bring [sample, ...] to the host as [sample, feature]."""
    return np.reshape(arrays.to_numpy(samples), (len(samples), -1))
