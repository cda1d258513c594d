"""A finished rollout."""

import copy
from dataclasses import dataclass, field, fields
from typing import Self

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.policy.memory import RecurrentState
from ppo.policy.network import ActorCritic


@dataclass
class Rollout:
    """Every tensor is [time, env, ...] unless noted. The next rollout reuses their memory.

    For Dict and Tuple observations, the observations and states are ArrayDicts of such tensors.
    """

    observations: Array  # as the env gave them, grayed, resized and tokenised as configured
    timeline: Array  # [time + 1, env, frame, ...]: the states, and the one after the last
    actions: torch.Tensor  # raw samples, before scaling and clipping
    rewards: torch.Tensor
    terminated: torch.Tensor
    truncated: torch.Tensor
    valid: torch.Tensor  # False where a step only reset its env
    steps: torch.Tensor  # each env's own count of steps, from 1
    final_states: Array  # [ended, frame, ...]: one for each True in `ended`, in order
    extras: dict[str, torch.Tensor] = field(default_factory=dict)  # passed on to each Batch
    masks: torch.Tensor | None = None  # the legal actions
    memory: torch.Tensor | None = None  # [time + 1, env, size]: what goes with each of `timeline`
    # Set by `score`.
    log_probs: torch.Tensor = field(init=False, repr=False)
    values: torch.Tensor = field(init=False, repr=False)
    next_values: torch.Tensor = field(init=False, repr=False)

    @property
    def states(self) -> Array:
        """[time, env, frame, ...], exactly as the network received them."""
        return self.timeline[:-1]

    @property
    def ended(self) -> torch.Tensor:
        return self.terminated | self.truncated

    @property
    def next_states(self) -> Array:
        """The state that each step led to; at an episode's end, its last state. A new tensor."""
        following = self.timeline[1:].clone()
        following[self.ended] = self.final_states
        return following

    @property
    def separate_observations(self) -> list[str]:
        """The parts of `observations` that are more than a view of each state's newest frame."""
        timeline = arrays.named(self.timeline)
        return [n for n, x in arrays.named(self.observations).items() if x._base is not timeline[n]]

    def to(self, device: torch.device) -> Self:
        names = {each.name for each in fields(self) if each.init} - {"extras", "observations"}
        present = [name for name in names if getattr(self, name) is not None]
        moved = {name: arrays.to_device(getattr(self, name), device) for name in present}
        parts, own = arrays.named(moved["timeline"][:-1, :, -1]), arrays.named(self.observations)
        parts |= {name: arrays.to_device(own[name], device) for name in self.separate_observations}
        return type(self)(arrays.take(self.timeline, iter(parts.values())), **moved)

    def revalued(self, network: ActorCritic) -> Self:
        """The same steps and log-probabilities, with the values that `network` gives now."""
        twin = copy.copy(self)
        twin.score(network)
        twin.log_probs = self.log_probs
        return twin

    @torch.no_grad()
    def score(self, network: ActorCritic) -> None:
        """Compute values and log-probabilities: far cheaper in bulk than at every step."""
        time, envs = self.rewards.shape
        chunk = network.chunk_size
        # The states after the last step are scored with the rest, on actions that are dropped.
        states, actions, masks = self.timeline.flatten(0, 1), _padded(self.actions), None
        if self.masks is not None:
            masks = _padded(self.masks)
        memory = None if self.memory is None else self.memory.flatten(0, 1)
        # Filled in place: small results kept between large activations would fragment the heap.
        log_probs, values = self.rewards.new_empty((2, time + 1, envs))
        memory_after = None if memory is None else torch.empty_like(memory)
        for start in range(0, len(states), chunk):
            part = slice(start, start + chunk)
            legal = None if masks is None else masks[part]
            output = network.checked_output(states[part], legal, _recall(memory, part))
            log_probs.view(-1)[part] = output.distribution.log_prob(actions[part])
            values.view(-1)[part] = output.value
            if memory_after is not None and output.memory is not None:
                memory_after[part] = output.memory
        self.log_probs, self.values = log_probs[:-1], values[:-1]
        self.next_values = values[1:].clone()
        if count := len(self.final_states):
            memory = None if memory_after is None else memory_after[:-envs][self.ended.flatten()]
            # Repeated up to a power of two, since torch keeps a conv kernel for every batch size.
            size = min(chunk, 1 << (count - 1).bit_length())
            slots = torch.arange(-(-count // size) * size, device=actions.device).view(-1, size)
            finals = [
                network.checked_output(self.final_states[rows], None, _recall(memory, rows)).value
                for rows in slots % count
            ]
            self.next_values.masked_scatter_(self.ended, torch.cat(finals))


def _padded(steps: torch.Tensor) -> torch.Tensor:
    return torch.cat([steps, steps[-1:]]).flatten(0, 1)


def _recall(memory: torch.Tensor | None, rows: slice | torch.Tensor) -> RecurrentState | None:
    return None if memory is None else RecurrentState(memory[rows])
