"""The actor-critic network."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import nn

from ppo.arrays import Array, ArrayDict, first
from ppo.config.keys import ConvLayer
from ppo.errors import ConfigError, PPOError
from ppo.policy.distributions import Distribution
from ppo.policy.encoders.branch import BranchEncoder, Entities
from ppo.policy.encoders.set_encoder import SelfAttention
from ppo.policy.encoders.stock import NestedEncoder, build_encoder, entity_sizes_of
from ppo.policy.head_check import check_head
from ppo.policy.heads import GaussianHead, action_head, run_head, takes_entities
from ppo.policy.layers import build_layers, dense
from ppo.policy.memory import Memory, RecurrentState
from ppo.policy.spec import NetworkSpec

_NUMBERS_PER_CHUNK, _STATES_PER_CHUNK = 2**20, 4096


@dataclass
class Output:
    """The network's results for a batch of states."""

    # Over each state's raw actions.
    distribution: Distribution
    # [batch]: the critic's estimate of each state's return.
    value: torch.Tensor
    # [batch, width]: the input of the action head.
    features: torch.Tensor | None = None
    # Further tensors that a custom network passes to its losses.
    extras: dict[str, torch.Tensor] = field(default_factory=dict)
    # [sequence, size]: the memory after each sequence's last state. None without a memory.
    memory: torch.Tensor | None = None
    # [batch] for each of `ppo.critics`, by name: its estimate of that stream's return.
    critic_values: dict[str, torch.Tensor] = field(default_factory=dict)

    # `PPO.forward` sets these two.
    # [batch]: the log-probability of the batch's actions now.
    log_prob: torch.Tensor = field(init=False, repr=False)
    # [batch]: their probability now, over their probability when they were played.
    ratio: torch.Tensor = field(init=False, repr=False)


class _OverridableFlag:
    """A computed attribute that, unlike a property, yields to a subclass that assigns its name."""

    def __init__(self, compute: Callable[[Any], bool]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, network: object, owner: type) -> bool:
        return cast(bool, self) if network is None else self._compute(network)


class ActorCritic(nn.Module):
    """The policy network and the value network, each as encoder -> body -> memory -> head."""

    # What it was built from.
    spec: NetworkSpec
    # The shape of one encoded state, as the policy's body takes it. While `build_body` runs, it is
    # that of the body being built.
    input_shape: tuple[int, ...]
    # The width of the action head's input.
    feature_size: int
    # States, [batch, frame, ...], to floats, [batch, *input_shape].
    encoder: nn.Module
    # [batch, *input_shape] to [batch, width].
    policy_body: nn.Module
    # The critic's own encoder. None if `encoder` serves both.
    value_encoder: nn.Module | None
    # The critic's own body. None if `policy_body` serves both.
    value_body: nn.Module | None
    # The recurrent cells, from each body's [batch, width] to [batch, feature_size]. None without.
    memory: Memory | None
    # [batch, feature_size] to a Distribution.
    action_head: nn.Module
    # The critic's features, [batch, width], to [batch, 1].
    value_head: nn.Linear
    # A further value head for each of `ppo.critics`, as "<name>_head". Absent if there are none.
    critic_heads: nn.ModuleDict
    _channels_first: bool
    # Whether `build_body` is making the critic's body. It is no argument, since users override it.
    __builds_critic = False

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        sizes = spec.config.network
        self.spec = spec
        self.in_bfloat16 = False  # set by the trainer; a loaded policy runs in float32
        self.encoder, self.policy_body, width = self._trunk("policy", sizes.policy)
        widths, policy_inputs = [width], (self.input_shape, self._channels_first)
        self.value_encoder = self.value_body = None
        same_parts = spec.parts_seen_by("policy") == spec.parts_seen_by("value")
        if not sizes.shared:
            layers = sizes.policy if sizes.value is None else sizes.value
            self.__builds_critic = True
            encoder, self.value_body, width = self._trunk("value", layers)
            self.__builds_critic = False
            widths.append(width)
            has_weights = bool([*encoder.parameters(), *self.encoder.parameters()])
            if has_weights or not same_parts:
                self.value_encoder = encoder
        self.input_shape, self._channels_first = policy_inputs
        self.memory = None
        if sizes.memory is not None:
            self._require_recall()
            self.memory = Memory(sizes.memory, widths, sizes.memory_size)
            widths = [sizes.memory_size]
        self.feature_size = widths[0]
        self.action_head = _checked_head(self)
        self.value_head = dense(widths[-1], 1, gain=1.0)
        if names := spec.config.ppo.critics:
            heads = {f"{name}_head": dense(widths[-1], 1, gain=1.0) for name in sorted(names)}
            self.critic_heads = nn.ModuleDict(heads)

    def build_body(self, layers: Sequence[int | ConvLayer]) -> nn.Module:
        """Return a module from [batch, *input_shape] to [batch, width]."""
        network = self.spec.config.network
        activation, layer_norm = network.activation, False
        if self.__builds_critic:
            activation, layer_norm = (
                network.value_activation or activation,
                network.value_layer_norm,
            )
        return build_layers(self.input_shape, layers, activation, self._channels_first, layer_norm)

    def build_action_head(self, entity_sizes: Mapping[str, int]) -> nn.Module:
        """Return a module from [batch, feature_size] to a `Distribution` over raw actions.

        `entity_sizes` has the width of the embeddings of each set that the policy encodes, by its
        name in `network.encoders`. If the module's `forward` has an argument `entities`, it gets
        by those names the embeddings, [batch, entity, width], and which are real, [batch, entity].
        """
        return action_head(self.feature_size, self.spec.action_space, self.spec.config.ppo)

    def forward(self, states: Array, recall: RecurrentState | None = None) -> Output:
        """Run the policy and the critic on states, [batch, frame, ...]. Memory needs `recall`."""
        features, entities, memory = self._features(states, recall, critic=True)
        value = self.value_head(features[-1]).squeeze(-1)
        distribution = run_head(self.action_head, features[0], entities)
        output = Output(distribution, value, features[0], memory=memory)
        for name in self.spec.config.ppo.critics:
            output.critic_values[name] = self.critic_heads[f"{name}_head"](features[-1]).squeeze(-1)
        return output

    def checked_output(
        self, states: Array, masks: torch.Tensor | None = None, recall: RecurrentState | None = None
    ) -> Output:
        """Run `forward` and check its result. Masks are applied here, so no subclass omits them."""
        output = self(states) if recall is None else self(states, recall)
        method = f"{type(self).__name__}.forward()"
        if not isinstance(output, Output):
            raise PPOError(f"{method} must return a ppo.Output, not a {type(output).__name__}.")
        if output.value.shape != first(states).shape[:1]:
            raise PPOError(
                f"{method} returned values of shape {tuple(output.value.shape)}, not "
                f"({len(states)},). They would broadcast in the loss; use .squeeze(-1)."
            )
        for name in self.spec.config.ppo.critics:
            if getattr(output.critic_values.get(name), "shape", None) != output.value.shape:
                raise PPOError(
                    f"{method} must give critic_values[{name!r}] of shape ({len(states)},), for "
                    f"ppo.critics.{name}. Keep the `critic_values` of super().forward."
                )
        if recall is not None and output.memory is None:
            raise PPOError(f"{method} must keep the `memory` of super().forward(states, recall).")
        if masks is not None:
            output.distribution = output.distribution.masked(masks)
        return output

    def decide(
        self,
        states: Array,
        masks: torch.Tensor | None = None,
        memory: torch.Tensor | RecurrentState | None = None,
        *,
        critic: bool = False,
    ) -> tuple[Distribution, torch.Tensor | None]:
        """Return the policy's distribution for one step, and the memory after that step.

        `states` is [batch, frame, ...], `masks` [batch, entry] and `memory` [batch, size], or a
        `RecurrentState` for sequences. Unless `critic` is set or `forward` is overridden, the
        critic does not run, and its part of the memory is left out.
        """
        recall = RecurrentState(memory) if isinstance(memory, torch.Tensor) else memory
        if self.has_own_forward:
            output = self.checked_output(_with_blank_state(states, self.spec), masks, recall)
            return output.distribution, output.memory
        features, entities, after = self._features(states, recall, critic)
        distribution = run_head(self.action_head, features[0], entities)
        if masks is not None:
            distribution = distribution.masked(masks)
        return distribution, after

    def value_parameters(self) -> Iterator[nn.Parameter]:
        """Yield the parameters that only the critic uses; they follow `ppo.value_learning_rate`."""
        memory = self.memory.cells[1:] if self.memory is not None else None
        heads = self.critic_heads if self.spec.config.ppo.critics else None
        for module in self.value_encoder, self.value_body, memory, self.value_head, heads:
            if module is not None:
                yield from module.parameters()

    def set_std(self, std: torch.Tensor) -> None:
        """Set the std of every Gaussian head to a scalar tensor."""
        for module in self.modules():
            if isinstance(module, GaussianHead):
                module.log_std.copy_(std.log())

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Switch to training mode for a block. At all other times it is in evaluation mode."""
        self.train()
        try:
            yield
        finally:
            self.eval()

    @property
    def has_own_forward(self) -> bool:
        """Whether a subclass overrides `forward`, so that acting must run all of it."""
        return type(self).forward is not ActorCritic.forward

    @_OverridableFlag
    def has_own_code(self) -> bool:
        """Whether the user's code runs in it: it is a subclass, or has an encoder of theirs."""
        encoders = (module for module in self.modules() if isinstance(module, BranchEncoder))
        return type(self) is not ActorCritic or not all(each.is_shipped for each in encoders)

    @property
    def chunk_size(self) -> int:
        """The most states for one pass without gradients.

        For images that is a minibatch, so acting and scoring need no more memory than learning.
        So it is with `network.encoders`, whose needs the size of a state does not show.
        """
        if self.spec.config.network.encoders:
            return self.spec.config.ppo.minibatch_size
        numbers = self.spec.preprocessor.size * self.spec.config.env.markov_length
        small = min(_NUMBERS_PER_CHUNK // numbers, _STATES_PER_CHUNK)
        return max(self.spec.config.ppo.minibatch_size, small)

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return next(self.parameters()).device

    @torch.no_grad()
    def multiply_adds(self) -> int:
        """Estimate the arithmetic of one forward pass on one state.

        It counts the dense and conv layers of the encoders and bodies, a set's attention, and at
        least one operation per weight. `auto` chooses the device, threads and engine from it, so a
        change here changes the arithmetic of resumed runs.
        """
        counts = []

        def count(layer: nn.Module, _: Any, output: torch.Tensor) -> None:
            assert isinstance(layer.weight, torch.Tensor)
            counts.append(layer.weight[0].numel() * output.numel())

        def count_attention(layer: nn.Module, _: Any, output: torch.Tensor) -> None:
            counts.append(2 * output.shape[1] * output.numel())  # each entity reads every other

        kinds = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
        hooks = [m.register_forward_hook(count) for m in self.modules() if isinstance(m, kinds)]
        attention = [m for m in self.modules() if isinstance(m, SelfAttention)]
        hooks += [layer.register_forward_hook(count_attention) for layer in attention]
        states = self.spec.preprocessor.blank(1, self.spec.config.env.markov_length)
        self._bodies(states.to(self.device), critic=True)
        for hook in hooks:
            hook.remove()
        return max(sum(counts), sum(weight.numel() for weight in self.parameters()))

    def _features(
        self, states: Array, recall: RecurrentState | None, critic: bool
    ) -> tuple[list[torch.Tensor], dict[str, Entities], torch.Tensor | None]:
        """Return the features of the policy and then the critic, the entities and the memory."""
        if self.in_bfloat16:  # the memory, the heads and the losses stay in float32
            with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
                features, entities = self._bodies(states, critic)
            features = [output.float() for output in features]
            entities = {name: (rows.float(), real) for name, (rows, real) in entities.items()}
        else:
            features, entities = self._bodies(states, critic)
        if self.memory is None:
            return features, entities, None
        if recall is None:
            raise PPOError("A network with memory needs forward(states, recall).")
        features, memory = self.memory(features, recall)
        return features, entities, memory

    def _bodies(
        self, states: Array, critic: bool
    ) -> tuple[list[torch.Tensor], dict[str, Entities]]:
        """Return each body's output, and the entities if the action head takes them."""
        encoder = self.encoder
        if entity_sizes_of(encoder) and takes_entities(self.action_head):
            inputs, entities = cast(NestedEncoder, encoder).encode(states, with_entities=True)
        else:
            inputs, entities = encoder(states), {}
        features = [self.policy_body(inputs)]
        if critic and self.value_body is not None:
            if self.value_encoder is not None:
                inputs = self.value_encoder(states)
            features.append(self.value_body(inputs))
        return features, entities

    def _trunk(
        self, role: str, layers: Sequence[int | ConvLayer]
    ) -> tuple[nn.Module, nn.Module, int]:
        """Build an encoder and a body, and return them with the body's width."""
        try:
            encoder, layers = build_encoder(self.spec, role, layers)
            # `build_body` reads these two.
            self.input_shape, self._channels_first = encoder.shape, encoder.channels_first
            body = self.build_body(layers)
        except ConfigError as error:
            error.key = error.key or f"network.{role}"
            raise
        with torch.no_grad():
            shape = body.eval()(torch.zeros(2, *self.input_shape)).shape
        if len(shape) != 2 or shape[0] != 2:
            raise PPOError(
                f"The module from {type(self).__name__}.build_body() must map [batch, "
                f"{', '.join(map(str, self.input_shape))}] to [batch, width], but a batch of 2 "
                f"gave {list(shape)}."
            )
        return encoder, body, int(shape[1])

    def _require_recall(self) -> None:
        """Raise ConfigError if an overridden `forward` cannot be given the memory."""
        try:
            inspect.signature(self.forward).bind(None, None)
        except TypeError:
            raise ConfigError(
                f"needs {type(self).__name__}.forward(self, states, recall=None), which passes "
                "both on to super().forward",
                "network.memory",
            ) from None


def overrides_action_head(network: ActorCritic) -> bool:
    """Whether a subclass overrides `build_action_head`, and does not merely use that name.

    The argument `entity_sizes` tells the two apart. A helper of that name which lacks it is left
    for the subclass to call.
    """
    method = getattr(type(network), "build_action_head", None)
    if method is ActorCritic.build_action_head or not inspect.isfunction(method):
        return False
    return "entity_sizes" in inspect.signature(method).parameters


def _with_blank_state(states: Array, spec: NetworkSpec) -> Array:
    """Put zeros in the place of a game's shared state if that is missing, as it is in play."""
    if spec.seat is None or spec.seat.state_space is None:
        return states
    given, parts = first(states), {}
    for name, part in spec.preprocessor.parts.items():
        if name in states:
            parts[name] = states[name]
        else:
            dtype = torch.float32 if name in spec.converted_parts else part.dtype
            parts[name] = given.new_zeros((*given.shape[:2], *part.stored_shape), dtype=dtype)
    return ArrayDict(parts)


def _checked_head(network: ActorCritic) -> nn.Module:
    """Build the action head. That of a subclass is tried on blank states, and must fit."""
    sizes = dict(entity_sizes_of(network.encoder))
    if not overrides_action_head(network):
        return ActorCritic.build_action_head(network, sizes)
    try:
        head = network.build_action_head(entity_sizes=sizes)
    except KeyError as error:
        error.add_note(f"The sets that network.encoders gives the policy: {list(sizes)}.")
        raise
    method = f"{type(network).__name__}.build_action_head()"
    check_head(head, method, network.encoder, network.feature_size, network.spec)
    return head
