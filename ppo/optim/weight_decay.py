"""Decoupled weight decay (Loshchilov and Hutter 2019), for any optimizer."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import nn
from torch.optim import Optimizer

from ppo.errors import ConfigError


@dataclass(frozen=True)
class WeightDecay:
    """Multiplies each of `weights` by 1 - `strength` x its learning rate, at every step.

    It stands beside the optimizer, whose groups also hold biases, a std and a subclass's modules.
    """

    strength: float = 0.0
    weights: frozenset[torch.Tensor] = frozenset()

    @classmethod
    def of(cls, network: nn.Module, strength: float) -> Self:
        """Return the decay of a network's dense and conv layers, without their biases."""
        if not strength:
            return cls()
        kinds = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
        layers = [module for module in network.modules() if isinstance(module, kinds)]
        return cls(strength, frozenset(layer.weight for layer in layers))

    def check_rate(self, rate: float) -> None:
        """Refuse a learning rate at which one step would wipe the weights out."""
        if self.strength * rate >= 1:
            raise ConfigError(
                f"{self.strength:g} times the learning rate of {rate:g} must be below 1, or a "
                "single step erases the weights",
                "ppo.weight_decay",
            )

    @torch.no_grad()
    def apply(self, optimizer: Optimizer) -> None:
        """Shrink those of the weights that `optimizer` holds and that are not frozen."""
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight in self.weights and weight.requires_grad:
                    weight.mul_(1 - self.strength * group["lr"])


NO_DECAY = WeightDecay()
