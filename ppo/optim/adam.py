"""The Adam factory."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

Parameters = nn.Module | Iterable[torch.Tensor]


def get_optimizer(
    policy: Parameters,
    value: Parameters = (),
    learning_rate: float = 3e-4,
    value_learning_rate: float | None = None,
    **adam_options: Any,
) -> torch.optim.Adam:
    """Return a fused Adam, with one rate for the policy and one for the value function.

    The groups are named "policy" and "value"; what both share goes to the first, and is stepped
    once. `adam_options` go to `torch.optim.Adam`.
    """
    value_rate = learning_rate if value_learning_rate is None else value_learning_rate
    groups = []
    seen: set[torch.Tensor] = set()
    for name, part, rate in ("policy", policy, learning_rate), ("value", value, value_rate):
        given = dict.fromkeys(part.parameters() if isinstance(part, nn.Module) else part)
        if parameters := [p for p in given if p.requires_grad and p not in seen]:
            seen.update(parameters)
            groups.append({"name": name, "params": parameters, "lr": rate})
    # Against torch's 1e-8, eps 1e-5 damps steps on the tiny gradients of a nearly settled policy.
    return torch.optim.Adam(groups, **{"eps": 1e-5, "fused": True, **adam_options})
