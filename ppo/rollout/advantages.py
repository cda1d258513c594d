"""Generalised advantage estimation (Schulman et al. 2016)."""

import math

import torch

from ppo.policy.discounting import discounted_sums
from ppo.system.ranks import ONE_PROCESS, Ranks


def generalized_advantages(
    rewards: torch.Tensor,
    values: torch.Tensor,
    next_values: torch.Tensor,
    terminated: torch.Tensor,
    truncated: torch.Tensor,
    gamma: float,
    gae_lambda: float,
) -> torch.Tensor:
    """Return the GAE advantages. All tensors are [time, env].

    A truncated episode would have gone on, so its last state's value counts; a terminated one has
    no future. Either way the trace stops, because the next step belongs to another episode.
    """
    errors = rewards + gamma * next_values.masked_fill(terminated, 0) - values
    goes_on = ~(terminated | truncated)
    return discounted_sums(errors, gamma * gae_lambda * goes_on)


def standardize(
    advantages: torch.Tensor, valid: torch.Tensor, ranks: Ranks = ONE_PROCESS
) -> torch.Tensor:
    """Scale advantages to mean 0 and std 1 over the whole rollout, as a minibatch may be tiny."""
    real = transitions_only(advantages, valid)
    if ranks.size == 1:
        return advantages if len(real) < 2 else (advantages - real.mean()) / (real.std() + 1e-8)
    count, total = map(sum, zip(*ranks.gather((len(real), float(real.sum()))), strict=True))
    if count < 2:
        return advantages
    mean = total / count
    squares = sum(ranks.gather(float((real - mean).square().sum())))
    return (advantages - mean) / (math.sqrt(squares / (count - 1)) + 1e-8)


def transitions_only(values: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
    """Return the values of the `valid` steps as a vector. Usually that is all, which is quick."""
    return values.flatten() if valid.all() else values.flatten()[valid.flatten()]
