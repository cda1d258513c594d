"""Holding the policy's learning rate down while its updates exceed `ppo.kl_budget`."""

# The KL of one update is noisy, so each corrects only a part of the gap, and a limited one.
_GAIN = 0.3
_LEAST_RATIO, _MOST_RATIO = 0.25, 2.0
# If the KL stays high at such a rate, its cause is not the rate, and learning should go on.
_LEAST_FACTOR = 0.01


def next_rate_factor(factor: float, kl: float, budget: float) -> float:
    """Return the factor on the scheduled rate, at most 1, after an update with this `kl`."""
    ratio = _MOST_RATIO if kl <= budget / _MOST_RATIO else max(budget / kl, _LEAST_RATIO)
    return min(max(factor * float(ratio**_GAIN), _LEAST_FACTOR), 1.0)
