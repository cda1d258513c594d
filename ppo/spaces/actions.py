"""Converting the policy's raw actions to members of the env's action space."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from ppo import arrays
from ppo.arrays import Array
from ppo.spaces.batching import torch_dtype
from ppo.spaces.bounds import INFINITE, has_bounds
from ppo.spaces.kinds import Space, choices
from ppo.spaces.layout import Layout

_MOST_SQUASHED = 0.99  # tanh reaches a bound only at infinity


def is_bounded(space: spaces.Box) -> bool:
    """Whether every dimension of a Box has both bounds."""
    has_low, has_high = has_bounds(space, INFINITE)
    return bool(has_low.all() and has_high.all())


def raw_size(space: Space) -> int:
    """How many numbers of a raw action belong to a part."""
    return math.prod(space.shape or ())


class ActionDecoder(nn.Module):
    """Converts the policy's raw actions to the actions that the env takes.

    A raw action is one tensor: [batch] for a Discrete space, otherwise [batch, size]. Those of a
    nested space hold each part's numbers in turn, all as floats. A bound from `limit` on stands for
    infinity.
    """

    def __init__(self, space: Space, squash: bool = False, limit: float = INFINITE) -> None:
        super().__init__()
        self.layout = Layout(space)
        parts = self.layout.parts.values()
        self.sizes = [raw_size(part) for part in parts]
        self.raw_shape = () if isinstance(space, spaces.Discrete) else (sum(self.sizes),)
        self.raw_dtype = torch.int64 if choices(space) else torch.float32
        self._parts = [  # as a list, which keeps their types
            _Scale(part, squash, limit) if isinstance(part, spaces.Box) else _Shift(part)
            for part in parts
        ]
        self.parts = nn.ModuleList(self._parts)
        self._forwards = [part.forward for part in self.parts]  # a call through nn.Module is slow

    def forward(self, actions: torch.Tensor) -> Array:
        """Decode a batch. Each part of the result is [batch, *its shape], in its dtype."""
        if not self.layout.nested:
            return self._forwards[0](actions)
        parts = zip(self.layout.parts, self._forwards, actions.split(self.sizes, 1), strict=True)
        return self.layout.pack({name: decode(raw) for name, decode, raw in parts})

    def box_scale(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the middle and the half range of a plain Box space, which raw actions scale to."""
        (box,) = self._parts
        assert isinstance(box, _Scale)
        return box.middle, box.half_range

    def encode(self, actions: Array) -> torch.Tensor:
        """Return the raw actions that decode to a batch of env actions, given as tensors."""
        given, parts = arrays.named(actions), zip(self.layout.parts, self._parts, strict=True)
        raw = [part.encode(given[name]).reshape(len(actions), -1) for name, part in parts]
        joined = torch.cat([numbers.to(self.raw_dtype) for numbers in raw], 1)
        return joined.view(-1, *self.raw_shape)


class _Shift(nn.Module):
    """Adds the `start` of each choice."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.dtype, self.shape = torch_dtype(space.dtype), space.shape or ()
        start = np.asarray(getattr(space, "start", 0), np.int64)
        self.start = nn.Buffer(torch.tensor(start), persistent=False)

    def forward(self, actions: torch.Tensor) -> torch.Tensor:
        indices = actions.to(self.start).reshape(-1, *self.shape)
        return (indices + self.start).to(self.dtype)

    def encode(self, actions: torch.Tensor) -> torch.Tensor:
        return actions.to(self.start) - self.start


class _Scale(nn.Module):
    """Maps [-1, 1] onto a Box's range and clips to it.

    So an untrained policy starts in the middle of any range, and a std means the same in every
    env. A dimension without both bounds is not rescaled.
    """

    def __init__(self, space: spaces.Box, squash: bool, limit: float) -> None:
        super().__init__()
        self.dtype, self.squash = torch_dtype(space.dtype), squash
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        if not self.dtype.is_floating_point:  # the largest int64 rounds up as a float, and wraps
            low, high = low.clip(min=-(2**62)), high.clip(max=2**62)
        has_low, has_high = has_bounds(space, limit)
        first = np.where(has_low, low, np.where(has_high, high - 2, -1))
        last = np.where(has_high, high, first + 2)
        self.low, self.high, self.middle, self.half_range = (
            nn.Buffer(torch.tensor(values), persistent=False)
            for values in (low, high, (last + first) / 2, (last - first) / 2)
        )

    def forward(self, actions: torch.Tensor) -> torch.Tensor:
        raw = actions.to(self.middle).reshape(-1, *self.middle.shape)
        scaled = torch.addcmul(self.middle, self.half_range, raw.tanh() if self.squash else raw)
        if not self.dtype.is_floating_point:
            scaled = scaled.round()
        return scaled.clamp(self.low, self.high).to(self.dtype)

    def encode(self, actions: torch.Tensor) -> torch.Tensor:
        offsets = actions.to(self.middle) - self.middle
        raw = torch.where(self.half_range > 0, offsets / self.half_range, 0)
        return raw.clamp(-_MOST_SQUASHED, _MOST_SQUASHED).atanh() if self.squash else raw
