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


def continuing_advantages(
    rewards: torch.Tensor,
    timeline_values: torch.Tensor,
    valid: torch.Tensor,
    gamma: float,
    gae_lambda: float,
) -> torch.Tensor:
    """Return the GAE advantages of a return that runs on from each episode into the next.

    `timeline_values` is [time + 1, env]. Steps that are not `valid` are passed over, undiscounted.
    """
    counts = torch.cat([valid, torch.ones_like(valid[:1])])
    # Each step's value, or else that of the first step after it that counts.
    upcoming = discounted_sums(timeline_values * counts, (~counts).to(rewards))
    errors = (rewards + gamma * upcoming[1:] - timeline_values[:-1]) * valid
    return discounted_sums(errors, torch.where(valid, gamma * gae_lambda, 1.0))


def explained_variance(
    values: torch.Tensor, returns: torch.Tensor, valid: torch.Tensor
) -> float | None:
    """Return the share of the returns' variance that the values explain; None if there is none."""
    values, returns = transitions_only(values, valid), transitions_only(returns, valid)
    if len(returns) > 1 and (variance := float(returns.var())) > 0:
        return 1 - float((returns - values).var()) / variance
    return None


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
