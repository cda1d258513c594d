"""A policy as a pure function of tensors, with all that it remembers passed in and out."""

from typing import Any

import torch
from torch import nn

from ppo import arrays
from ppo.arrays import Array
from ppo.policy.markov import push_frame
from ppo.policy.policy import Policy
from ppo.spaces.batching import torch_dtype
from ppo.spaces.layout import is_below
from ppo.spaces.mask_format import MASK_KEY
from ppo.spaces.part_preprocessors import Tokens


class StandalonePolicy(nn.Module):
    """`forward` takes the tensors that `blank_inputs` names, and returns `output_names`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy.requires_grad_(False)
        self._parts = policy.preprocessor.parts
        source = policy.config.env.action_mask
        self._mask_parts = [
            n for n in self._parts if is_below(n, MASK_KEY) and source == "observation"
        ]
        self.takes_mask = policy.config.env.is_masked and not self._mask_parts
        self.observed = list(dict.fromkeys([*policy.needed_parts, *self._mask_parts]))
        self.state_names = [
            _name("frames", n) for n in policy.needed_parts if policy.markov_length > 1
        ]
        self.state_names += ["memory"] * (policy.network.memory is not None)
        self.input_names = list(self.blank_inputs(1))
        self.action_names = [_name("action", name) for name in policy.decode.layout.parts]
        self.output_names = self.action_names + [f"next_{name}" for name in self.state_names]
        self.eval()

    def blank_inputs(self, count: int) -> dict[str, torch.Tensor]:
        """Of the right shapes and types. The state is that of episodes just begun."""
        policy, inputs = self.policy, {}
        for name in self.observed:
            part, space = self._parts[name], policy.layout.parts[name]
            blank = part.blank(count)
            if not isinstance(part, Tokens):
                shape = (count, *(space.shape or ()))
                blank = (blank if blank.shape == shape else torch.zeros(shape)).to(
                    torch_dtype(space.dtype)
                )
            inputs[_name("observation", name)] = blank
        if self.takes_mask:
            inputs["mask"] = torch.ones(count, policy.mask_format.size, dtype=torch.bool)
        if self.state_names:
            inputs["started"] = torch.ones(count, dtype=torch.bool)
        for name in policy.needed_parts if policy.markov_length > 1 else []:
            inputs[_name("frames", name)] = self._parts[name].blank(count, policy.markov_length)
        if (memory := policy.network.memory) is not None:
            whole = policy.network.has_own_forward  # which steps the critic's memory too
            inputs["memory"] = torch.zeros(count, memory.size if whole else memory.cell_size)
        return inputs

    def observation_inputs(self, batch: Array) -> dict[str, torch.Tensor]:
        """The inputs for packed observations, with text as token ids."""
        parts = arrays.named(batch)
        return {
            _name("observation", name): self._parts[name].store(parts[name])
            if isinstance(self._parts[name], Tokens)
            else torch.as_tensor(parts[name])
            for name in self.observed
        }

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        policy, given = self.policy, dict(zip(self.input_names, tensors, strict=True))
        pack, needed = policy.layout.pack, policy.needed_parts
        raw = pack({n: given[_name("observation", n)].to(self._parts[n].dtype) for n in needed})
        frames = policy.network.spec.image_transform(raw)
        state: list[Any] = []
        if policy.markov_length > 1:
            past = pack({name: given[_name("frames", name)] for name in needed})
            stack = push_frame(past, frames, given["started"])
            state += arrays.named(stack).values()
        else:
            stack = frames[:, None]
        masks, memory = given.get("mask"), given.get("memory")
        if self._mask_parts:
            own = [given[_name("observation", name)] for name in self._mask_parts]
            masks = torch.cat([each.reshape(each.shape[0], -1).float() for each in own], 1) != 0
        if memory is not None:
            memory = torch.where(given["started"][:, None], 0, memory)
        distribution, memory = policy.network.decide(policy.to_states(stack), masks, memory)
        actions = arrays.named(policy.decode(distribution.mode)).values()
        return (*actions, *state, *([] if memory is None else [memory]))


def _name(kind: str, part: str) -> str:
    return f"{kind}.{part}" if part else kind
