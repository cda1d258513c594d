"""Checks on what an overridable method returned. Each error names the method."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from ppo.diagnostics.nan_report import nan_error
from ppo.errors import PPOError
from ppo.rollout.buffer import Rollout


def rewards(owner: str, rollout: Rollout, result: Any) -> torch.Tensor:
    """Check what `compute_rewards` of the class named `owner` returned."""
    checked = _per_step(result, rollout, f"{owner}.compute_rewards() returned")
    _require_finite(rollout, {"computed reward": checked})
    return checked


def critic_rewards(owner: str, rollout: Rollout, name: str, result: Any) -> torch.Tensor:
    """Check what `compute_critic_rewards` returned for the critic `name`."""
    checked = _per_step(result, rollout, f"{owner}.compute_critic_rewards() returned, for {name},")
    _require_finite(rollout, {f"critic reward/{name}": checked})
    return checked


def estimates(owner: str, rollout: Rollout, result: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Check what `compute_advantages` returned, and the extras that it may have set."""
    method = f"{owner}.compute_advantages()"
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise PPOError(f"{method} must return a pair: (advantages, returns).")
    advantages = _per_step(result[0], rollout, f"{method} returned as advantages")
    returns = _per_step(result[1], rollout, f"{method} returned as returns")
    _require_finite(
        rollout,
        {
            "old value": rollout.values,
            "old log-probability": rollout.log_probs,
            "advantage": advantages,
            "return": returns,
        },
    )
    for name, extra in rollout.extras.items():
        if not isinstance(extra, torch.Tensor) or extra.shape[:2] != rollout.valid.shape:
            raise PPOError(
                f"rollout.extras[{name!r}] is {_describe(extra)}, but must be a tensor whose shape "
                f"starts with [time, env] = {tuple(rollout.valid.shape)}."
            )
    return advantages, returns


def losses(owner: str, result: Any) -> Mapping[str, torch.Tensor]:
    """Check what `losses` returned. It looks at shapes only, and so reads nothing from a GPU."""
    if not isinstance(result, Mapping) or not result:
        raise PPOError(f"{owner}.losses() must return a dict of scalars, not {_describe(result)}.")
    if "total" in result:
        raise PPOError(f"{owner}.losses() has a term named 'total', the name of their logged sum.")
    for name, term in result.items():
        if not isinstance(term, torch.Tensor) or term.ndim != 0:
            built_in = name in ("policy", "value", "entropy")
            source = f"{owner}.{name}_loss() or losses()" if built_in else f"{owner}.losses()"
            raise PPOError(
                f"{source} returned {_describe(term)} as the term {name!r}. A term must be a "
                "tensor of shape (); take .mean()."
            )
    return result


def _per_step(result: Any, rollout: Rollout, source: str) -> torch.Tensor:
    if not isinstance(result, torch.Tensor) or result.shape != rollout.valid.shape:
        raise PPOError(
            f"{source} {_describe(result)}, not a tensor of shape [time, env] = "
            f"{tuple(rollout.valid.shape)}."
        )
    # Whatever was computed for a reset step is no part of any episode.
    return result.detach().to(rollout.values).masked_fill(~rollout.valid, 0)


def _require_finite(rollout: Rollout, quantities: dict[str, torch.Tensor]) -> None:
    if math.isfinite(torch.stack(list(quantities.values())).detach().abs().max()):
        return
    context = {"state": rollout.states, "action": rollout.actions}
    error = nan_error(
        {name: tensor.flatten(0, 1) for name, tensor in (context | quantities).items()},
        envs=torch.arange(rollout.valid.numel()) % rollout.valid.shape[1],
        steps=rollout.steps.flatten().cpu(),
        during="advantage estimation",
        agents=rollout.agents,
    )
    assert error is not None
    raise error


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"
