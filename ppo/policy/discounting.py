"""Discounted sums over time."""

import torch


def discounted_sums(terms: torch.Tensor, decays: torch.Tensor) -> torch.Tensor:
    """Return the sums with `sums[t] = terms[t] + decays[t] * sums[t + 1]`. All are [time, env].

    It takes log2(time) rounds, and not a round for each step. After the round with a span of n,
    `sums[t]` covers the 2n steps from t on, and `decays[t]` is the discount across them.
    """
    sums, span = terms, 1
    while span < len(terms):
        reached = torch.addcmul(sums[:-span], decays[: len(terms) - span], sums[span:])
        sums = torch.cat([reached, sums[-span:]])
        decays = decays[:-span] * decays[span:]
        span *= 2
    return sums
