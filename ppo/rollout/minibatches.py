"""The samples of a rollout, as the losses see them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import PPOConfig
from ppo.policy.memory import RecurrentState
from ppo.rollout.buffer import Infos, Rollout
from ppo.rollout.sampling import prioritize


@dataclass
class Batch:
    """The samples that a loss is computed on.

    With memory they are sequences of `sequence_length` steps, one after another.
    """

    # [sample]: its place in the rollout, as time * num_envs + env.
    indices: torch.Tensor
    # [sample, frame, ...]: stacked and normalised. An ArrayDict for Dict and Tuple observations.
    states: Array
    # [sample] for a Discrete space, otherwise [sample, size]: the raw actions that were played.
    actions: torch.Tensor
    # [sample]: their log-probabilities under the network that played them.
    old_log_probs: torch.Tensor
    # [sample]: that network's values of the states.
    old_values: torch.Tensor
    # [sample]: the advantages, standardised if `ppo.normalize_advantages` is on.
    advantages: torch.Tensor
    # [sample]: the critic's targets.
    returns: torch.Tensor
    # The rollout's extras, each as [sample, ...].
    extras: dict[str, torch.Tensor]
    # [sample, entry] bools: the legal actions. None without masks.
    masks: torch.Tensor | None = None
    # [sample, size]: the memory as it was when the sample was played. None without a memory.
    memory: torch.Tensor | None = None
    # [sample]: the index of its episode's next sample, or -1. None without a memory.
    successors: torch.Tensor | None = None
    # [sample, 3]: its priority, probability and weight. None without prioritised minibatches.
    prioritization: torch.Tensor | None = None
    # The number of consecutive steps that are drawn together.
    sequence_length: int = 1
    # A scalar: the number of samples in the rollout that can be drawn.
    transitions: torch.Tensor | None = None
    # The rollout's infos, each as [sample].
    infos: dict[str, torch.Tensor] = field(default_factory=dict)
    # [sample] for each of `ppo.critics`, in the scale of its head: as `old_values`, `advantages`
    # and `returns`, but neither weighted nor standardised.
    critic_old_values: dict[str, torch.Tensor] = field(default_factory=dict)
    critic_advantages: dict[str, torch.Tensor] = field(default_factory=dict)
    critic_returns: dict[str, torch.Tensor] = field(default_factory=dict)

    @classmethod
    def from_rollout(
        cls, rollout: Rollout, advantages: torch.Tensor, returns: torch.Tensor, config: PPOConfig
    ) -> Self:
        """Flatten a scored rollout and its estimates, each [time, env], into one batch."""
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
                name: extra.detach().flatten(0, 1).clone() for name, extra in rollout.extras.items()
            },
            masks=None if rollout.masks is None else rollout.masks.flatten(0, 1),
            prioritization=prioritize(advantages, rollout.valid, config),
            sequence_length=config.sequence_length or 1,
            transitions=rollout.valid.sum(),
            infos=Infos({key: values.flatten() for key, values in rollout.infos.items()}),
        )
        for name, stream in rollout.critics.items():  # copied, since `refill` writes to them
            batch.critic_old_values[name] = stream.values.flatten().clone()
            batch.critic_advantages[name] = stream.advantages.flatten().clone()
            batch.critic_returns[name] = stream.returns.flatten().clone()
        if rollout.memory is not None:
            batch.memory = rollout.memory[:-1].flatten(0, 1)
            batch.successors = (indices + returns.shape[1]).masked_fill(rollout.ended.flatten(), -1)
        return batch

    @property
    def recall(self) -> RecurrentState | None:
        """The memory that `forward` needs with these states; None if the network has none."""
        if self.memory is None or self.successors is None:
            return None
        shape = (-1, math.gcd(len(self.indices), self.sequence_length))
        continues = self.successors.view(shape).roll(1, 1) == self.indices.view(shape)
        return RecurrentState(self.memory, continues)

    @property
    def estimates(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The advantages and the returns, each [sample]."""
        return self.advantages, self.returns

    @property
    def all_estimates(self) -> list[torch.Tensor]:
        """The tensors that `renew_estimates` writes to."""
        return [*self.estimates, *self.critic_advantages.values(), *self.critic_returns.values()]

    @property
    def priorities(self) -> torch.Tensor:
        """A power of each advantage's size, [sample]; 1 without prioritised minibatches."""
        return self._prioritization(0)

    @property
    def probabilities(self) -> torch.Tensor:
        """The chance of each sample to fill any one place of a minibatch, [sample]."""
        if self.prioritization is None and self.transitions is not None:
            return self._prioritization(1) / self.transitions
        return self._prioritization(1)

    @property
    def weights(self) -> torch.Tensor:
        """The importance weights, which make up for those chances, [sample]."""
        return self._prioritization(2)

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        """Return the mean of `values`, [sample, ...], with the importance weights."""
        if self.prioritization is None:
            return values.mean()
        return (values.movedim(0, -1) * self.weights).mean()

    def renew_estimates(
        self, rollout: Rollout, advantages: torch.Tensor, returns: torch.Tensor
    ) -> None:
        """Take newer estimates of the same rollout, those of its critics included."""
        self.advantages.copy_(advantages.flatten())
        self.returns.copy_(returns.flatten())
        for name, stream in rollout.critics.items():
            self.critic_advantages[name].copy_(stream.advantages.flatten())
            self.critic_returns[name].copy_(stream.returns.flatten())

    def refill(self, new: Self) -> None:
        """Take over the content of `new` in the same tensors, which a captured step reads."""
        for name, given in vars(new).items():
            old = getattr(self, name)
            if isinstance(given, dict):
                given = type(given)((key, _refilled(old.get(key), x)) for key, x in given.items())
            setattr(self, name, _refilled(old, given))

    def select(self, indices: torch.Tensor) -> Self:
        """Return the samples at `indices` as a new batch."""
        rows: dict[str, Any] = {}
        for name, values in vars(self).items():
            if isinstance(values, dict):
                chosen = ((key, part.index_select(0, indices)) for key, part in values.items())
                rows[name] = type(values)(chosen)
            elif values is not None and name not in ("sequence_length", "transitions"):
                rows[name] = values.index_select(0, indices)
        return replace(self, **rows)

    def _prioritization(self, column: int) -> torch.Tensor:
        if self.prioritization is None:
            return torch.ones_like(self.advantages)
        return self.prioritization[:, column]


def _refilled(old: Any, new: Any) -> Any:
    """Copy `new` into `old` and return that, if it fits there. Otherwise return `new`."""
    if type(old) is type(new) is arrays.ArrayDict and old.keys() == new.keys():
        return arrays.each(_refilled, old, new)
    tensors = isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)
    if not tensors or (old.shape, old.dtype) != (new.shape, new.dtype):
        return new
    return old if old.is_set_to(new) else old.copy_(new)
