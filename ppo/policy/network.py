"""The actor-critic network."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import nn

from ppo.config.schema import Config, ConvLayer
from ppo.errors import ConfigError, PPOError
from ppo.policy.distributions import Distribution
from ppo.policy.encoders import build_encoder
from ppo.policy.heads import GaussianHead, action_head
from ppo.policy.layers import build_layers, dense
from ppo.spaces.images import ImageTransform
from ppo.spaces.kinds import Space

_NUMBERS_PER_CHUNK, _STATES_PER_CHUNK = 2**20, 4096


@dataclass(frozen=True)
class NetworkSpec:
    """All that a network is built from. A checkpoint holds it, so loading needs no env."""

    observation_space: Space
    action_space: Space
    config: Config
    options: Any

    @property
    def frame_space(self) -> Space:
        """The observation space after `env.grayscale` and `env.resize`."""
        return ImageTransform(self.observation_space, self.config.env).space


@dataclass
class Output:
    """What the network makes of a batch of states."""

    distribution: Distribution
    value: torch.Tensor  # [batch]
    features: torch.Tensor | None = None  # [batch, width], the input of the action head
    extras: dict[str, torch.Tensor] = field(default_factory=dict)  # for a custom network's use
    # The trainer fills these in, for the actions of the batch.
    log_prob: torch.Tensor = field(init=False, repr=False)  # [batch]
    ratio: torch.Tensor = field(init=False, repr=False)  # [batch], new probability over old


class ActorCritic(nn.Module):
    """encoder -> policy_body -> action_head, and encoder -> value_body -> value_head."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        sizes = spec.config.network
        self.spec = spec
        self.encoder, frame_shape = build_encoder(spec.frame_space)
        self.input_shape = (spec.config.env.markov_length, *frame_shape)
        self.in_bfloat16 = False  # set by the trainer; a loaded policy runs in float32
        self.policy_body = self._named_body("network.policy", sizes.policy)
        self.feature_size = value_size = self._width(self.policy_body)
        self.value_body: nn.Module | None = None
        if not sizes.shared:
            self.value_body = self._named_body(
                "network.value", sizes.policy if sizes.value is None else sizes.value
            )
            value_size = self._width(self.value_body)
        self.action_head = action_head(self.feature_size, spec.action_space, spec.config.ppo.std)
        self.value_head = dense(value_size, 1, gain=1.0)

    def build_body(self, layers: Sequence[int | ConvLayer]) -> nn.Module:
        """A module from [batch, *input_shape] to [batch, width]."""
        return build_layers(self.input_shape, layers, self.spec.config.network.activation)

    def forward(self, states: torch.Tensor) -> Output:
        inputs = self.encoder(states)
        features = self._features(self.policy_body, inputs)
        value_features = (
            features if self.value_body is None else self._features(self.value_body, inputs)
        )
        value = self.value_head(value_features).squeeze(-1)
        return Output(self.action_head(features), value, features)

    def distribution(self, states: torch.Tensor) -> Distribution:
        """The policy alone. Acting skips the critic, unless a subclass has its own `forward`."""
        if type(self).forward is not ActorCritic.forward:
            return self.checked_output(states).distribution
        features = self._features(self.policy_body, self.encoder(states))
        distribution: Distribution = self.action_head(features)
        return distribution

    def value_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that only the critic uses; they follow `ppo.value_learning_rate`."""
        for module in self.value_body, self.value_head:
            if module is not None:
                yield from module.parameters()

    def checked_output(self, states: torch.Tensor) -> Output:
        output = self(states)
        method = f"{type(self).__name__}.forward()"
        if not isinstance(output, Output):
            raise PPOError(f"{method} must return a ppo.Output, not a {type(output).__name__}.")
        if output.value.shape != states.shape[:1]:
            raise PPOError(
                f"{method} returned values of shape {tuple(output.value.shape)}, not "
                f"({len(states)},). They would broadcast in the loss; use .squeeze(-1)."
            )
        return output

    def set_std(self, std: torch.Tensor) -> None:
        for module in self.modules():
            if isinstance(module, GaussianHead):
                module.log_std.copy_(std.log())

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Training mode for a block. At all other times the network is in evaluation mode."""
        self.train()
        try:
            yield
        finally:
            self.eval()

    @property
    def chunk_size(self) -> int:
        """The most states for one pass without gradients.

        For images that is a minibatch, so acting and scoring need no more memory than learning.
        """
        small = min(_NUMBERS_PER_CHUNK // math.prod(self.input_shape), _STATES_PER_CHUNK)
        return max(self.spec.config.ppo.minibatch_size, small)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def multiply_adds(self) -> int:
        """The arithmetic of one forward pass on one state."""
        counts = []

        def count(layer: nn.Module, _: Any, output: torch.Tensor) -> None:
            assert isinstance(layer.weight, torch.Tensor)
            counts.append(layer.weight[0].numel() * output.numel())

        kinds = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
        hooks = [m.register_forward_hook(count) for m in self.modules() if isinstance(m, kinds)]
        with torch.no_grad():
            for body in filter(None, (self.policy_body, self.value_body)):
                body(torch.zeros(1, *self.input_shape, device=self.device))
        for hook in hooks:
            hook.remove()
        return max(sum(counts), sum(each.numel() for each in self.parameters()))

    def _named_body(self, key: str, layers: Sequence[int | ConvLayer]) -> nn.Module:
        try:
            return self.build_body(layers)
        except ConfigError as error:
            error.key = error.key or key
            raise

    def _features(self, body: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
        """The heads and the losses stay in float32, whatever the bodies use."""
        if not self.in_bfloat16:
            return cast(torch.Tensor, body(inputs))
        with torch.autocast(inputs.device.type, torch.bfloat16, cache_enabled=False):
            return cast(torch.Tensor, body(inputs)).float()

    def _width(self, body: nn.Module) -> int:
        with torch.no_grad():
            shape = body.eval()(torch.zeros(2, *self.input_shape)).shape
        if len(shape) != 2 or shape[0] != 2:
            raise PPOError(
                f"The module from {type(self).__name__}.build_body() must map [batch, "
                f"{', '.join(map(str, self.input_shape))}] to [batch, width], but a batch of 2 "
                f"gave {list(shape)}."
            )
        return int(shape[1])
