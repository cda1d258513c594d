"""Action heads, which turn features into a distribution over actions."""

import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from ppo.config.keys import PPOConfig
from ppo.config.schedule_keys import as_mapping, is_trainable
from ppo.errors import ConfigError, PPOError, did_you_mean
from ppo.policy import distributions
from ppo.policy.encoders.branch import Entities
from ppo.policy.layers import dense
from ppo.spaces.actions import is_bounded, raw_size
from ppo.spaces.kinds import Space, choices
from ppo.spaces.layout import Layout

_HEAD_GAIN = 0.01  # so that the untrained policy barely depends on the state, and explores evenly
_LOG_STD_RANGE = (-10.0, 5.0)  # a network's output can run away where a parameter would not
_QUADRATURE_POINTS = 24


class CategoricalHead(nn.Module):
    """The head for a Discrete action."""

    def __init__(self, width: int, actions: int) -> None:
        super().__init__()
        self.logits = dense(width, actions, _HEAD_GAIN)

    def forward(self, features: torch.Tensor) -> distributions.Categorical:
        return distributions.Categorical(self.logits(features))


class MultiCategoricalHead(nn.Module):
    """The head for a MultiDiscrete action, whose choices have `counts` values."""

    def __init__(self, width: int, counts: list[int]) -> None:
        super().__init__()
        self.logits = dense(width, sum(counts), _HEAD_GAIN)
        places = list(torch.arange(sum(counts)).split(counts))
        slots = nn.utils.rnn.pad_sequence(places, batch_first=True, padding_value=sum(counts))
        self.slots = nn.Buffer(slots, persistent=False)

    def forward(self, features: torch.Tensor) -> distributions.MultiCategorical:
        return distributions.MultiCategorical(self.logits(features), self.slots)


class BernoulliHead(nn.Module):
    """The head for a MultiBinary action."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.logits = dense(width, size, _HEAD_GAIN)

    def forward(self, features: torch.Tensor) -> distributions.Bernoulli:
        return distributions.Bernoulli(self.logits(features))


class BetaHead(nn.Module):
    """A Beta head for a bounded Box. Both parameters stay above 1, so the density has one peak."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.parameters_layer = dense(width, 2 * size, _HEAD_GAIN)

    def forward(self, features: torch.Tensor) -> distributions.Beta:
        alpha, beta = (1 + functional.softplus(self.parameters_layer(features))).chunk(2, -1)
        return distributions.Beta(alpha, beta)


class GaussianHead(nn.Module):
    """A Gaussian head for a Box, perhaps squashed by tanh.

    Its std is a buffer that a schedule sets, a parameter, or a parameter plus a layer.
    """

    def __init__(self, width: int, size: int, config: PPOConfig) -> None:
        super().__init__()
        assert config.std is not None, "resolve_defaults gives every Gaussian a std"
        schedule, trainable = as_mapping(config.std), is_trainable(config.std)
        self.mean = dense(width, size, _HEAD_GAIN)
        log_std = torch.full((size,), math.log(schedule.initial_value))
        self.log_std = nn.Parameter(log_std) if trainable else nn.Buffer(log_std)
        self.log_std_shift: nn.Linear | None = None
        if schedule.state_dependent:
            self.log_std_shift = nn.Linear(width, size, bias=False)
            nn.init.zeros_(self.log_std_shift.weight)
        self.log_noise_weights: torch.Tensor | None
        self.quadrature: torch.Tensor | None
        self.register_buffer("log_noise_weights", None)
        self.register_buffer("quadrature", None)
        if config.sde_steps is not None:
            zeros = torch.zeros(width + 1, size)
            self.log_noise_weights = nn.Parameter(zeros) if trainable else nn.Buffer(zeros)
        if config.distribution == "squashed":
            points, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
            rule = torch.tensor(np.stack([points, weights / weights.sum()]), dtype=torch.float32)
            self.quadrature = nn.Buffer(rule, persistent=False)

    def forward(self, features: torch.Tensor) -> distributions.Gaussian:
        log_std: torch.Tensor = self.log_std
        if self.log_std_shift is not None:
            log_std = (log_std + self.log_std_shift(features)).clamp(*_LOG_STD_RANGE)
        if self.log_noise_weights is None:
            normal = distributions.Gaussian(self.mean(features), log_std)
        else:
            normal = self._state_dependent_noise(features, log_std, self.log_noise_weights.exp())
        if self.quadrature is None:
            return normal
        return distributions.Squashed(normal, self.quadrature)

    def _state_dependent_noise(
        self, features: torch.Tensor, log_std: torch.Tensor, weights: torch.Tensor
    ) -> distributions.Gaussian:
        """Return a Gaussian whose noise is a random linear function of the features.

        This is gSDE (Raffin et al. 2021). The features are scaled to length 1, so that `ppo.std`
        keeps its meaning. A constant feature keeps the noise alive where the others are all 0.
        """
        inputs = functional.normalize(functional.pad(features.detach(), (0, 1), value=1.0), dim=-1)
        variance = inputs.square() @ weights.square()  # [batch, size]

        def unit_noise(directions: torch.Tensor) -> torch.Tensor:
            return (inputs[:, :, None] * weights * directions).sum(1) * variance.rsqrt()

        return distributions.Gaussian(self.mean(features), log_std + variance.log() / 2, unit_noise)


class JointHead(nn.Module):
    """The heads for the parts of a Dict or Tuple action."""

    def __init__(self, width: int, layout: Layout, config: PPOConfig) -> None:
        super().__init__()
        self.names, parts = list(layout.parts), layout.parts.values()
        self.sizes = [raw_size(part) for part in parts]
        self.heads = nn.ModuleList(action_head(width, part, config) for part in parts)

    def replace(self, name: str, head: nn.Module) -> None:
        """Put `head` in the place of the head of one part of the action."""
        if name not in self.names:
            hint = did_you_mean(name, self.names) or f" Its parts: {', '.join(self.names)}."
            raise PPOError(f"The action has no part {name!r}.{hint}")
        self.heads[self.names.index(name)] = head

    def forward(
        self, features: torch.Tensor, entities: Mapping[str, Entities] | None = None
    ) -> distributions.Joint:
        pairs = zip(self.names, self.heads, strict=True)
        parts = {name: run_head(head, features, entities) for name, head in pairs}
        for name, part in parts.items():
            if not isinstance(part, distributions.Distribution):
                kind = f"{type(part).__module__}.{type(part).__qualname__}"
                raise PPOError(
                    f"The head of {name!r} must return a ppo.Distribution, not a {kind}."
                )
        return distributions.Joint(parts, self.sizes)


def action_head(width: int, space: Space, config: PPOConfig) -> nn.Module:
    """Build the head for an action space, on `width` features."""
    if isinstance(space, spaces.Discrete):
        return CategoricalHead(width, int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategoricalHead(width, [count for _, count in choices(space)])
    if isinstance(space, spaces.MultiBinary):
        return BernoulliHead(width, raw_size(space))
    if not isinstance(space, spaces.Box):
        return JointHead(width, Layout(space), config)
    if config.distribution != "gaussian" and not is_bounded(space):
        message = f"{config.distribution} needs actions with both bounds, not {space}"
        raise ConfigError(message, "ppo.distribution")
    if config.distribution == "beta":
        return BetaHead(width, raw_size(space))
    return GaussianHead(width, raw_size(space), config)


def takes_entities(head: nn.Module) -> bool:
    """Whether a head, or the head of one part of the action, has an argument `entities`."""
    if type(head) is JointHead:
        return any(map(takes_entities, head.heads))
    return _names_entities(type(head).forward)


@functools.cache
def _names_entities(forward: Any) -> bool:
    return "entities" in inspect.signature(forward).parameters


def run_head(
    head: nn.Module, features: torch.Tensor, entities: Mapping[str, Entities] | None
) -> Any:
    """Call a head on `features`, and pass it the `entities` if there are any and it takes them."""
    if entities and takes_entities(head):
        return head(features, entities=entities)
    return head(features)
