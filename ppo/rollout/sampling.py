"""Drawing the samples of each minibatch.

An index is time * num_envs + env, and never that of a reset step. What is drawn is a sequence of an
env's steps; without memory its length is 1.
"""

import math

import torch

from ppo.config.keys import PPOConfig
from ppo.system.ranks import ONE_PROCESS, Ranks

# Added to each advantage's size, as a share of their mean. It bounds the importance weights.
_PRIORITY_FLOOR = 0.01


def draw_epochs(
    valid: torch.Tensor, priorities: torch.Tensor, config: PPOConfig, ranks: Ranks = ONE_PROCESS
) -> torch.Tensor:
    """Draw the sample indices of a whole update, [epoch, minibatch, sample]."""
    size, length = config.minibatch_size // ranks.size, config.sequence_length or 1
    if not config.priority_exponent:
        return shuffled_epochs(valid, size, config.epochs, length, ranks)
    sequences = _sequences(valid, length)
    draws = config.epochs * _minibatches(sequences, size, ranks) * size // length
    order = torch.multinomial(priorities[sequences].sum(1), draws, replacement=True)
    return sequences[order].view(config.epochs, -1, size)


def shuffled_epochs(
    valid: torch.Tensor, size: int, epochs: int, length: int = 1, ranks: Ranks = ONE_PROCESS
) -> torch.Tensor:
    """Draw indices, [epoch, minibatch, sample], such that each epoch visits every transition.

    If they do not divide evenly, the last minibatch is filled up with the epoch's first ones, so
    that every step has the same shape.
    """
    sequences = _sequences(valid, length)
    count, per_minibatch = len(sequences), size // length
    minibatches = _minibatches(sequences, size, ranks)
    if count == per_minibatch and minibatches == 1:  # all in one, whose order does not matter
        return sequences.view(-1).expand(epochs, 1, size)
    order = torch.stack([torch.randperm(count, device=valid.device) for _ in range(epochs)])
    if minibatches * per_minibatch != count:
        order = order[:, torch.arange(minibatches * per_minibatch, device=valid.device) % count]
    return sequences.index_select(0, order.flatten()).view(epochs, -1, size)


def prioritize(
    advantages: torch.Tensor, valid: torch.Tensor, config: PPOConfig
) -> torch.Tensor | None:
    """Return each sample's priority, probability and weight, [sample, 3]; None if uniform."""
    if not config.priority_exponent:
        return None
    sizes, count = advantages.abs().flatten().double() * valid.flatten(), valid.sum()
    sizes = sizes + _PRIORITY_FLOOR * sizes.sum() / count + 1e-12
    priorities = (sizes / sizes.max()) ** config.priority_exponent  # the largest is 1
    sequences = _sequences(valid, config.sequence_length or 1)
    chances = priorities[sequences].sum(1, keepdim=True).expand_as(sequences).flatten()
    probabilities = torch.zeros_like(sizes).index_add_(0, sequences.flatten(), chances)
    probabilities /= chances.sum()
    weights = ((count * probabilities) ** -config.priority_correction).where(valid.flatten(), 0)
    return torch.stack([priorities, probabilities, weights], 1).float()


def _minibatches(sequences: torch.Tensor, size: int, ranks: Ranks) -> int:
    """Return the number of minibatches per epoch: the largest over the ranks."""
    return max(ranks.gather(math.ceil(sequences.numel() / size)))


def _sequences(valid: torch.Tensor, length: int) -> torch.Tensor:
    """Cut the transitions into sequences of indices, [sequence, step].

    A sequence may run on into the next env's steps, and the last one into the first env's.
    """
    if length == 1:
        return valid.flatten().nonzero()
    by_env = torch.arange(valid.numel(), device=valid.device).view_as(valid).T[valid.T]
    slots = torch.arange(math.ceil(len(by_env) / length) * length, device=valid.device)
    return by_env[slots % max(len(by_env), 1)].view(-1, length)
