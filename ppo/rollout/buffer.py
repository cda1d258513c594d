"""A finished rollout."""

from dataclasses import dataclass, field, fields
from typing import Self

import torch

from ppo.policy.network import ActorCritic

_NUMBERS_PER_CHUNK = 2**22  # bounds the activations held at once when scoring a rollout of images
_SAMPLES_PER_CHUNK = 2048  # few enough for a small network's activations to stay in the cache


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
        """On its way to a GPU the data is pinned, so the host does not wait for the copy."""
        moved = {}
        for name in (each.name for each in fields(self) if each.init and each.name != "extras"):
            if name != "observations" or not self.observations_are_states:
                tensor = getattr(self, name)
                upload = device.type == "cuda" and not tensor.is_cuda
                moved[name] = (tensor.pin_memory() if upload else tensor).to(
                    device, non_blocking=upload
                )
        moved.setdefault("observations", moved["timeline"][:-1, :, -1])
        return type(self)(**moved)

    @torch.no_grad()
    def score(self, network: ActorCritic) -> None:
        """Compute values and log-probabilities: far cheaper in bulk than at every step."""
        time, envs = self.rewards.shape
        chunk = min(max(_NUMBERS_PER_CHUNK // self.timeline[0, 0].numel(), 1), _SAMPLES_PER_CHUNK)
        log_probs, values = [], []
        # The states after the last step are scored with the rest, on actions that are dropped.
        states = self.timeline.flatten(0, 1)
        actions = torch.cat([self.actions, self.actions[-1:]]).flatten(0, 1)
        for some_states, some_actions in zip(
            states.split(chunk), actions.split(chunk), strict=True
        ):
            output = network.checked_output(some_states)
            log_probs.append(output.distribution.log_prob(some_actions))
            values.append(output.value)
        self.log_probs = torch.cat(log_probs).view(time + 1, envs)[:-1]
        all_values = torch.cat(values).view(time + 1, envs)
        self.values, self.next_values = all_values[:-1], all_values[1:].clone()
        if len(self.final_states):
            finals = [network.checked_output(each).value for each in self.final_states.split(chunk)]
            self.next_values.masked_scatter_(self.ended, torch.cat(finals))
