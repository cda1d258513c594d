"""Action heads: from features to a distribution."""

import math

import torch
from gymnasium import spaces
from torch import nn

from ppo.config.schedule import ScheduleConfig, as_mapping, is_trainable
from ppo.policy.distributions import Categorical, Gaussian
from ppo.policy.layers import dense
from ppo.spaces.kinds import Space

_HEAD_GAIN = 0.01  # so that the untrained policy barely depends on the state, and explores evenly
_LOG_STD_RANGE = (-10.0, 5.0)  # a network's output can run away where a parameter would not


class CategoricalHead(nn.Module):
    def __init__(self, width: int, actions: int) -> None:
        super().__init__()
        self.logits = dense(width, actions, _HEAD_GAIN)

    def forward(self, features: torch.Tensor) -> Categorical:
        return Categorical(self.logits(features))


class GaussianHead(nn.Module):
    """The std is a buffer that a schedule sets, a parameter, or a parameter plus a layer."""

    def __init__(self, width: int, size: int, std: float | ScheduleConfig) -> None:
        super().__init__()
        schedule = as_mapping(std)
        self.mean = dense(width, size, _HEAD_GAIN)
        log_std = torch.full((size,), math.log(schedule.initial_value))
        self.log_std = nn.Parameter(log_std) if is_trainable(std) else nn.Buffer(log_std)
        self.log_std_shift = (
            nn.Linear(width, size, bias=False) if schedule.state_dependent else None
        )
        if self.log_std_shift is not None:
            nn.init.zeros_(self.log_std_shift.weight)

    def forward(self, features: torch.Tensor) -> Gaussian:
        log_std: torch.Tensor = self.log_std
        if self.log_std_shift is not None:
            log_std = (log_std + self.log_std_shift(features)).clamp(*_LOG_STD_RANGE)
        return Gaussian(self.mean(features), log_std)


def action_head(width: int, space: Space, std: float | ScheduleConfig | None) -> nn.Module:
    if isinstance(space, spaces.Discrete):
        return CategoricalHead(width, int(space.n))
    assert std is not None, "resolve_defaults gives every Box action space a std"
    return GaussianHead(width, spaces.flatdim(space), std)
