"""Making a policy compute in float32 alone, for runtimes that have no float64."""

import torch

from ppo.policy.policy import Policy


def to_single_precision(policy: Policy) -> None:
    """Change a copy of a policy, so that no input, buffer, stacked frame or action is float64."""
    policy.float()
    for holder in *policy.preprocessor.parts.values(), *policy.decode.parts:
        if holder.dtype == torch.float64:
            holder.dtype = torch.float32
