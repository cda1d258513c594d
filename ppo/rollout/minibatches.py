"""The samples of a rollout, as the losses see them."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import PPOConfig
from ppo.policy.memory import RecurrentState
from ppo.rollout.buffer import Rollout
from ppo.rollout.sampling import prioritize


@dataclass
class Batch:
    """Samples to learn from. Every tensor is [sample, ...].

    With memory they are sequences of `sequence_length` steps, one after another.
    """

    indices: torch.Tensor  # time * num_envs + env, the sample's place in the rollout
    states: Array  # [sample, frame, ...]
    actions: torch.Tensor
    old_log_probs: torch.Tensor
    old_values: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor
    extras: dict[str, torch.Tensor]
    masks: torch.Tensor | None = None
    memory: torch.Tensor | None = None  # as it was when the sample was played
    successors: torch.Tensor | None = None  # the index of its episode's next sample, or -1
    prioritization: torch.Tensor | None = None  # [sample, 3]: priority, probability, weight
    sequence_length: int = 1
    transitions: torch.Tensor | None = None  # (), the number of samples to draw from

    @classmethod
    def from_rollout(
        cls, rollout: Rollout, advantages: torch.Tensor, returns: torch.Tensor, config: PPOConfig
    ) -> Self:
        indices = torch.arange(returns.numel(), device=returns.device)
        batch = cls(
            indices=indices,
            states=rollout.states.flatten(0, 1),
            actions=rollout.actions.flatten(0, 1),
            old_log_probs=rollout.log_probs.flatten(),
            old_values=rollout.values.flatten(),
            advantages=advantages.flatten(),
            returns=returns.flatten(),
            extras={
                name: each.detach().flatten(0, 1).clone() for name, each in rollout.extras.items()
            },
            masks=None if rollout.masks is None else rollout.masks.flatten(0, 1),
            prioritization=prioritize(advantages, rollout.valid, config),
            sequence_length=config.sequence_length or 1,
            transitions=rollout.valid.sum(),
        )
        if rollout.memory is not None:
            batch.memory = rollout.memory[:-1].flatten(0, 1)
            batch.successors = (indices + returns.shape[1]).masked_fill(rollout.ended.flatten(), -1)
        return batch

    @property
    def recall(self) -> RecurrentState | None:
        """What the network remembers at these samples."""
        if self.memory is None or self.successors is None:
            return None
        shape = (-1, math.gcd(len(self.indices), self.sequence_length))
        return RecurrentState(
            self.memory, self.successors.view(shape).roll(1, 1) == self.indices.view(shape)
        )

    @property
    def estimates(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.advantages, self.returns

    @property
    def priorities(self) -> torch.Tensor:
        """A power of each advantage's size; 1 without prioritised minibatches."""
        return self._prioritization(0)

    @property
    def probabilities(self) -> torch.Tensor:
        """The chance of each sample to fill any one place of a minibatch."""
        if self.prioritization is None and self.transitions is not None:
            return self._prioritization(1) / self.transitions
        return self._prioritization(1)

    @property
    def weights(self) -> torch.Tensor:
        """The importance weights, which make up for those chances."""
        return self._prioritization(2)

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        """The mean of one value per sample, with the importance weights."""
        if self.prioritization is None:
            return values.mean()
        return (values.movedim(0, -1) * self.weights).mean()

    def refill(self, new: Self) -> None:
        """Take over the content of `new` in the same tensors, which a captured step reads."""
        for name, given in vars(new).items():
            if name == "extras":
                given = {key: _refilled(self.extras.get(key), each) for key, each in given.items()}
            setattr(self, name, _refilled(getattr(self, name), given))

    def select(self, indices: torch.Tensor) -> Self:
        rows = {
            name: each.index_select(0, indices)
            for name, each in vars(self).items()
            if each is not None and name not in ("extras", "sequence_length", "transitions")
        }
        extras = {name: each.index_select(0, indices) for name, each in self.extras.items()}
        return replace(self, **rows, extras=extras)

    def _prioritization(self, column: int) -> torch.Tensor:
        if self.prioritization is None:
            return torch.ones_like(self.advantages)
        return self.prioritization[:, column]


def _refilled(old: Any, new: Any) -> Any:
    if type(old) is type(new) is arrays.ArrayDict and old.keys() == new.keys():
        return arrays.each(_refilled, old, new)
    tensors = isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)
    if not tensors or (old.shape, old.dtype) != (new.shape, new.dtype):
        return new
    return old if old.is_set_to(new) else old.copy_(new)
