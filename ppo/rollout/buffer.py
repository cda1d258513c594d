"""A finished rollout."""

from dataclasses import dataclass, field, fields
from typing import Self

import torch

from ppo.arrays import to_device
from ppo.policy.network import ActorCritic


@dataclass
class Rollout:
    """Every tensor is [time, env, ...] unless noted. The next rollout reuses their memory."""

    observations: torch.Tensor  # as the env gave them, grayed and resized as configured
    timeline: torch.Tensor  # [time + 1, env, frame, ...]: the states, and the one after the last
    actions: torch.Tensor  # raw samples, before scaling and clipping
    rewards: torch.Tensor
    terminated: torch.Tensor
    truncated: torch.Tensor
    valid: torch.Tensor  # False where a step only reset its env
    steps: torch.Tensor  # each env's own count of steps, from 1
    final_states: torch.Tensor  # [ended, frame, ...]: one for each True in `ended`, in order
    extras: dict[str, torch.Tensor] = field(default_factory=dict)  # passed on to each Batch
    # Set by `score`.
    log_probs: torch.Tensor = field(init=False, repr=False)
    values: torch.Tensor = field(init=False, repr=False)
    next_values: torch.Tensor = field(init=False, repr=False)

    @property
    def states(self) -> torch.Tensor:
        """[time, env, frame, ...], exactly as the network received them."""
        return self.timeline[:-1]

    @property
    def ended(self) -> torch.Tensor:
        return self.terminated | self.truncated

    @property
    def next_states(self) -> torch.Tensor:
        """The state that each step led to; at an episode's end, its last state. A new tensor."""
        following = self.timeline[1:].clone()
        following[self.ended] = self.final_states
        return following

    @property
    def observations_are_states(self) -> bool:
        """Whether `observations` is only a view of each state's newest frame."""
        return self.observations._base is self.timeline

    def to(self, device: torch.device) -> Self:
        moved = {}
        for name in (each.name for each in fields(self) if each.init and each.name != "extras"):
            if name != "observations" or not self.observations_are_states:
                moved[name] = to_device(getattr(self, name), device)
        moved.setdefault("observations", moved["timeline"][:-1, :, -1])
        return type(self)(**moved)

    @torch.no_grad()
    def score(self, network: ActorCritic) -> None:
        """Compute values and log-probabilities: far cheaper in bulk than at every step."""
        time, envs = self.rewards.shape
        chunk = network.chunk_size
        # The states after the last step are scored with the rest, on actions that are dropped.
        states = self.timeline.flatten(0, 1)
        actions = torch.cat([self.actions, self.actions[-1:]]).flatten(0, 1)
        # Filled in place: small results kept between large activations would fragment the heap.
        log_probs, values = self.rewards.new_empty((2, time + 1, envs))
        for start in range(0, len(states), chunk):
            part = slice(start, start + chunk)
            output = network.checked_output(states[part])
            log_probs.view(-1)[part] = output.distribution.log_prob(actions[part])
            values.view(-1)[part] = output.value
        self.log_probs, self.values = log_probs[:-1], values[:-1]
        self.next_values = values[1:].clone()
        if count := len(self.final_states):
            # Repeated up to a power of two, since torch keeps a conv kernel for every batch size.
            size = min(chunk, 1 << (count - 1).bit_length())
            rows = (
                torch.arange(-(-count // size) * size, device=states.device).view(-1, size) % count
            )
            finals = [network.checked_output(self.final_states[each]).value for each in rows]
            self.next_values.masked_scatter_(self.ended, torch.cat(finals))
