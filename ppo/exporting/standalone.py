"""A policy as a pure function of tensors, with all that it remembers passed in and out."""

import torch
from torch import nn

from ppo import arrays
from ppo.arrays import Array
from ppo.policy.acting import Past, acting_step
from ppo.policy.policy import Policy
from ppo.spaces.batching import torch_dtype
from ppo.spaces.layout import array_name, is_below
from ppo.spaces.mask_format import MASK_KEY
from ppo.spaces.part_preprocessors import Tokens


class StandalonePolicy(nn.Module):
    """A policy in the form that is exported.

    `forward` takes the tensors of `input_names`, and returns those of `output_names`. With
    `float32`, it takes observations of a float64 space as float32.
    """

    def __init__(self, policy: Policy, float32: bool = False) -> None:
        super().__init__()
        self.float32 = float32
        self.policy = policy.requires_grad_(False)
        self._parts = policy.preprocessor.parts
        self._mask_parts: list[str] = []
        if policy.config.env.action_mask == "observation":
            self._mask_parts = [name for name in self._parts if is_below(name, MASK_KEY)]
        self._stacked_parts = policy.needed_parts if policy.markov_length > 1 else []
        self.takes_mask = policy.config.env.is_masked and not self._mask_parts
        self.observed = list(dict.fromkeys([*policy.needed_parts, *self._mask_parts]))
        # The name of each part that is an input. In a game, that is its name in the agent's own
        # observation, and the agent's identity is no input, but a constant.
        self._inputs = {name: array_name("observation", name) for name in self.observed}
        if (seat := policy.seat) is not None:
            self._identity = policy.identity
            own_names = {whole: own for own, whole in seat.names_in_whole.items()}
            self._inputs = {
                name: array_name("observation", own_names.get(name, name))
                for name in self.observed
                if name in own_names or seat.is_state(name)
            }
        self.state_names = [array_name("frames", name) for name in self._stacked_parts]
        if policy.network.memory is not None:
            self.state_names.append("memory")
        self.input_names = list(self.blank_inputs(1))
        self.action_names = [array_name("action", name) for name in policy.decode.layout.parts]
        self.output_names = self.action_names + [f"next_{name}" for name in self.state_names]
        self.eval()

    def blank_inputs(self, count: int) -> dict[str, torch.Tensor]:
        """Return inputs of the right shapes and types, for `count` episodes just begun."""
        policy, inputs = self.policy, {}
        for name, input_name in self._inputs.items():
            part, space = self._parts[name], policy.layout.parts[name]
            blank = part.blank(count)
            if not isinstance(part, Tokens):
                shape = (count, *(space.shape or ()))
                if blank.shape != shape:  # the input is the image before graying and resizing
                    blank = torch.zeros(shape)
                blank = self._narrowed(blank.to(torch_dtype(space.dtype)))
            inputs[input_name] = self._without_identity(name, blank).contiguous()
        if self.takes_mask:
            inputs["mask"] = torch.ones(count, policy.mask_format.size, dtype=torch.bool)
        if self.state_names:
            inputs["started"] = torch.ones(count, dtype=torch.bool)
        for name in self._stacked_parts:
            inputs[array_name("frames", name)] = self._parts[name].blank(
                count, policy.markov_length
            )
        if (memory := policy.network.memory) is not None:
            whole = policy.network.has_own_forward  # which steps the critic's memory too
            inputs["memory"] = torch.zeros(count, memory.size if whole else memory.cell_size)
        return inputs

    def observation_inputs(self, batch: Array) -> dict[str, torch.Tensor]:
        """Return the inputs for packed observations, with text as token ids."""
        parts = arrays.named(batch)
        return {
            input_name: self._parts[name].store(parts[name])
            if isinstance(self._parts[name], Tokens)
            else self._narrowed(torch.as_tensor(self._without_identity(name, parts[name])))
            for name, input_name in self._inputs.items()
        }

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return the deterministic actions, followed by the past for the next call."""
        policy, given = self.policy, dict(zip(self.input_names, tensors, strict=True))
        pack, needed = policy.layout.pack, policy.needed_parts
        parts = self._with_identity({name: given[key] for name, key in self._inputs.items()})
        raw = pack({name: parts[name].to(self._parts[name].dtype) for name in needed})
        stack = None
        if self._stacked_parts:
            stack = pack({name: given[array_name("frames", name)] for name in self._stacked_parts})
        frames = policy.network.spec.image_transform(raw)
        distribution, _, _, past = acting_step(
            policy.network,
            policy.to_states,
            frames,
            given.get("started"),
            self._masks(given),
            Past(stack, given.get("memory")),
            padding=policy.padding_for(frames),
        )
        outputs = list(arrays.named(policy.decode(distribution.mode)).values())
        if past.stack is not None:
            outputs += arrays.named(past.stack).values()
        if past.memory is not None:
            outputs.append(past.memory)
        return tuple(outputs)

    def _with_identity(self, parts: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Add the identity of a game's agent to the given parts, if the policy reads it."""
        seat = self.policy.seat
        if seat is None or not seat.knows_identity:
            return parts
        given = next(iter(parts.values()))
        identities = given.new_full(given.shape[:1], self._identity, dtype=torch.int64)
        own = {n: parts[whole] for n, whole in seat.names_in_whole.items() if whole in parts}
        return parts | arrays.named(seat.extend(seat.own_layout.pack(own), identities))

    def _without_identity(self, name: str, part: Array) -> Array:
        """Return a batch of one part, less the code of the agent that a vector ends with."""
        seat = self.policy.seat
        if seat is None or not seat.appends_identity or name != seat.names_in_whole[""]:
            return part
        return part[:, : -len(seat.agents)]

    def _narrowed(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if self.float32 and tensor.dtype == torch.float64 else tensor

    def _masks(self, given: dict[str, torch.Tensor]) -> torch.Tensor | None:
        """Return the masks, [batch, entry], from their own input or from the observation."""
        if not self._mask_parts:
            return given.get("mask")
        parts = [given[self._inputs[name]] for name in self._mask_parts]
        return torch.cat([part.reshape(part.shape[0], -1).float() for part in parts], 1) != 0
