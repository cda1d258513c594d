"""A distribution's probabilities, as arrays that are shaped like the action."""

from typing import Any

from ppo import arrays
from ppo.errors import PPOError
from ppo.policy.distributions import Distribution
from ppo.spaces.actions import raw_size
from ppo.spaces.kinds import Space, choices


def probability_table(distribution: Distribution, space: Space) -> Any:
    """Return one discrete part's probabilities, [batch, *its shape], and by value for a choice."""
    counts = [count for _, count in choices(space)]
    by_value = [max(counts)] if counts else []
    probs = getattr(distribution, "probs", None)
    if probs is None or probs.shape[1:].numel() != raw_size(space) * max(counts, default=1):
        raise PPOError(
            f"probabilities() finds no `probs` for {space} in the network's "
            f"{type(distribution).__name__}. Use distribution(observation)."
        )
    return arrays.to_numpy(probs).reshape(len(probs), *(space.shape or ()), *by_value)
