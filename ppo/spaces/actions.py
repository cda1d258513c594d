"""From the policy's raw actions to members of the env's action space."""

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from ppo.spaces.batching import torch_dtype
from ppo.spaces.kinds import Space

_UNBOUNDED = 1e15  # some envs write the dtype's largest value where they mean infinity


class ActionDecoder(nn.Module):
    """Adds a Discrete space's `start`; maps [-1, 1] onto a Box's range and clips to it.

    So an untrained policy starts in the middle of any range, and a std means the same in every
    env. A dimension without both bounds is not rescaled.
    """

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.dtype = torch_dtype(space.dtype)
        self.start = int(space.start) if isinstance(space, spaces.Discrete) else None
        if isinstance(space, spaces.Box):
            low, high = space.low.astype(np.float64), space.high.astype(np.float64)
            has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
            first = np.where(has_low, low, np.where(has_high, high - 2, -1))
            last = np.where(has_high, high, first + 2)
            self.low, self.high, self.middle, self.half_range = (
                nn.Buffer(torch.tensor(each), persistent=False)
                for each in (low, high, (last + first) / 2, (last - first) / 2)
            )

    def forward(self, actions: torch.Tensor) -> torch.Tensor:
        """`actions` is [batch] or [batch, size]; the result is [batch, *space.shape]."""
        if self.start is not None:
            return (actions + self.start).to(self.dtype)
        raw = actions.to(self.middle).view(-1, *self.middle.shape)
        scaled = torch.addcmul(self.middle, self.half_range, raw)
        if not self.dtype.is_floating_point:
            scaled = scaled.round()
        return scaled.clamp(self.low, self.high).to(self.dtype)
