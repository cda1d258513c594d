"""From the policy's raw actions to members of the env's action space."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray

from ppo.spaces.kinds import Space

_UNBOUNDED = 1e15  # some envs write the dtype's largest value where they mean infinity


class ActionDecoder:
    """Adds a Discrete space's `start`; maps [-1, 1] onto a Box's range and clips to it.

    So an untrained policy starts in the middle of any range, and a std means the same in every
    env. A dimension without both bounds is not rescaled.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        if isinstance(space, spaces.Box):
            self._low, self._high = space.low.astype(np.float64), space.high.astype(np.float64)
            has_low, has_high = self._low > -_UNBOUNDED, self._high < _UNBOUNDED
            low = np.where(has_low, self._low, np.where(has_high, self._high - 2, -1))
            high = np.where(has_high, self._high, low + 2)
            self._middle, self._half_range = (high + low) / 2, (high - low) / 2

    def __call__(self, actions: torch.Tensor) -> NDArray[Any]:
        """`actions` is [batch] or [batch, size]; the result is [batch, *space.shape]."""
        raw, space = actions.cpu().numpy(), self.space
        if isinstance(space, spaces.Discrete):
            return np.asarray(raw + int(space.start), space.dtype)
        scaled = self._middle + self._half_range * raw.reshape(len(raw), *self._middle.shape)
        if np.dtype(space.dtype).kind != "f":
            scaled = scaled.round()
        return np.asarray(np.minimum(np.maximum(scaled, self._low), self._high), space.dtype)
