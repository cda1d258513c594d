"""A finished rollout."""

from dataclasses import dataclass, field, fields
from typing import Self

import torch

from ppo.policy.network import ActorCritic

_NUMBERS_PER_CHUNK = 2**20  # bounds the activations held at once when scoring a rollout of images


@dataclass
class Rollout:
    """Every tensor is [time, env, ...] unless noted. The next rollout reuses their memory."""

    observations: torch.Tensor  # as the env gave them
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

    def to(self, device: torch.device) -> Self:
        names = [each.name for each in fields(self) if each.init and each.name != "extras"]
        return type(self)(**{name: getattr(self, name).to(device) for name in names})

    @torch.no_grad()
    def score(self, network: ActorCritic) -> None:
        """Compute values and log-probabilities: far cheaper in bulk than at every step."""
        time, envs = self.rewards.shape
        chunk = max(envs, _NUMBERS_PER_CHUNK // self.timeline[0, 0].numel())
        log_probs, values = [], []
        states, actions = self.states.flatten(0, 1), self.actions.flatten(0, 1)
        for some_states, some_actions in zip(
            states.split(chunk), actions.split(chunk), strict=True
        ):
            output = network.checked_output(some_states)
            log_probs.append(output.distribution.log_prob(some_actions))
            values.append(output.value)
        self.log_probs = torch.cat(log_probs).view(time, envs)
        self.values = torch.cat(values).view(time, envs)

        beyond = torch.cat([self.timeline[-1], self.final_states]).split(chunk)
        later_values = torch.cat([network.checked_output(each).value for each in beyond])
        self.next_values = torch.cat([self.values[1:], later_values[None, :envs]])
        self.next_values.masked_scatter_(self.ended, later_values[envs:])
