"""The samples of a rollout, and the order in which an epoch visits them."""

from dataclasses import dataclass
from typing import Any, Self

import torch

from ppo.rollout.buffer import Rollout


@dataclass
class Batch:
    """Samples to learn from. Every tensor is [sample, ...]."""

    indices: torch.Tensor  # time * num_envs + env, the sample's place in the rollout
    states: torch.Tensor  # [sample, frame, ...]
    actions: torch.Tensor
    old_log_probs: torch.Tensor
    old_values: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor
    extras: dict[str, torch.Tensor]

    @classmethod
    def from_rollout(
        cls, rollout: Rollout, advantages: torch.Tensor, returns: torch.Tensor
    ) -> Self:
        return cls(
            indices=torch.arange(returns.numel(), device=returns.device),
            states=rollout.states.flatten(0, 1),
            actions=rollout.actions.flatten(0, 1),
            old_log_probs=rollout.log_probs.flatten(),
            old_values=rollout.values.flatten(),
            advantages=advantages.flatten(),
            returns=returns.flatten(),
            extras={
                name: each.detach().flatten(0, 1).clone() for name, each in rollout.extras.items()
            },
        )

    def refill(self, new: Self) -> None:
        """Take over the content of `new` in the same tensors, which a captured step reads."""
        own = {name: each for name, each in vars(new).items() if name != "extras"}
        for kept, given in (vars(self), own), (self.extras, new.extras):
            for name, tensor in given.items():
                old = kept.get(name)
                if old is None or (old.shape, old.dtype) != (tensor.shape, tensor.dtype):
                    kept[name] = tensor
                elif not old.is_set_to(tensor):
                    old.copy_(tensor)
        self.extras = {name: self.extras[name] for name in new.extras}

    def select(self, indices: torch.Tensor) -> Self:
        def rows(tensors: dict[str, Any]) -> dict[str, torch.Tensor]:
            return {name: each.index_select(0, indices) for name, each in tensors.items()}

        own = {name: each for name, each in vars(self).items() if name != "extras"}
        return type(self)(**rows(own), extras=rows(self.extras))


def shuffled_epochs(valid: torch.Tensor, size: int, epochs: int) -> torch.Tensor:
    """Sample indices, [epoch, minibatch, size], that never name a reset step.

    An epoch visits every transition. If they do not divide evenly, the last minibatch is filled up
    with the epoch's first ones, so that every step has the same shape.
    """
    candidates = valid.flatten().nonzero().squeeze(1)
    count = len(candidates)
    if count == size:  # one minibatch of everything, whose order does not matter
        return candidates.expand(epochs, 1, size)
    slots = torch.arange(-(-count // size) * size) % count
    order = torch.stack([torch.randperm(count)[slots] for _ in range(epochs)])
    return candidates[order.to(valid.device)].view(epochs, -1, size)
