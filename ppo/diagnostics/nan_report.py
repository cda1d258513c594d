"""The diagnosis of a NaN, an infinity or a diverged update."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ppo import arrays
from ppo.errors import NonFiniteError

# A mean drop in log-probability that no working update comes near. A network with tanh layers
# survives even a learning rate of 1e6 without overflowing, so NaN alone would never reveal it.
DIVERGED = 1e5

_ENV_ADVICE = "replay the saved actions in the env to find what it computes; bound or rescale it"
_RATE_ADVICE = "lower ppo.learning_rate, keep ppo.max_grad_norm on, or set ppo.target_kl"
_SCALE_ADVICE = "turn on ppo.normalize_rewards and ppo.normalize_observations; lower the rates"
_BLOWN_UP = ("the update blew the weights up, or the std collapsed", _RATE_ADVICE)
_CAUSES = {  # quantity -> the likely cause, what to try
    "observation": ("the env returned it; its simulation may have blown up", _ENV_ADVICE),
    "reward": (
        "the env returned it; look for a division by 0, a log of 0 or a number too large for "
        "float32",
        _ENV_ADVICE,
    ),
    "computed reward": ("compute_rewards() returned it", "check that method's arithmetic"),
    "critic reward": (
        "the env's info held a NaN or an infinity, or compute_critic_rewards() returned one",
        "check the arithmetic behind that stream; for a step without a value, leave the key out",
    ),
    "advantage": ("compute_advantages() returned it, or the rewards overflow", _SCALE_ADVICE),
    "value": ("the value network overflowed", _SCALE_ADVICE),
    "loss/policy": _BLOWN_UP,
    "loss/entropy": _BLOWN_UP,
    "loss/value": ("the returns or values are too large to square", _SCALE_ADVICE),
    "loss": (
        "the term is not finite although the network's outputs are",
        "look in losses() for a log of 0, a division by 0 or the root of a negative number",
    ),
    "gradient": (
        "the losses are finite but a derivative is not, as for sqrt, log or norm at 0",
        "add a small epsilon there; torch.autograd.set_detect_anomaly(True) finds the operation",
    ),
}
_CAUSES |= {
    "return": _CAUSES["advantage"],
    "old value": _CAUSES["value"],
    "state": _CAUSES["observation"],
}


def nan_error(
    quantities: Mapping[str, Any],
    losses: Mapping[str, Any] | None = None,
    gradient_norm: Any = 0.0,
    *,
    envs: Any = None,
    steps: Any = None,
    during: str = "training",
    agents: Sequence[str] = (),
) -> NonFiniteError | None:
    """Return the error to raise for the first bad value, or None if all is well.

    `quantities` are arrays or tensors of shape [sample, ...], in the order that they were computed;
    they are searched first, then `losses`, then `gradient_norm`. `envs` and `steps` say where each
    sample came from. In a game, an env's number stands for a seat, and each env seats `agents`.
    """
    tensors = {
        name: torch.as_tensor(part).detach().cpu()
        for quantity, value in quantities.items()
        for name, part in arrays.named(value, quantity).items()
        if not arrays.is_text_array(part)
    }
    terms = {name: torch.as_tensor(term).item() for name, term in (losses or {}).items()}
    found = _bad_sample(tensors) or _divergence(tensors) or _bad_total(terms, float(gradient_norm))
    if found is None:
        return None
    quantity, problem, sample = found
    kinds = quantity, quantity.rpartition("/")[0], quantity.split("/")[0]  # as for loss/value/cost
    cause, advice = next((_CAUSES[kind] for kind in kinds if kind in _CAUSES), _BLOWN_UP)
    report: dict[str, Any] = {
        "quantity": quantity,
        "problem": problem,
        "env": None if sample is None else int(sample if envs is None else envs[sample]),
        "step": None if sample is None or steps is None else int(steps[sample]),
        "during": during,
        "losses": terms,
        "likely_cause": cause,
        "try": advice,
        "ranges": {name: _range(tensor) for name, tensor in tensors.items()},
    }
    if agents:
        report["agents"] = list(agents)  # all those of the policy, unless one sample is at fault
        if (seat := report["env"]) is not None:
            report["env"], place = divmod(seat, len(agents))
            report["agents"] = [agents[place]]
    for name, labels in ("env", envs), ("step", steps):
        if labels is not None:
            tensors[name] = torch.as_tensor(labels).cpu()
    return NonFiniteError(_diagnosis(report), report, tensors)


_Finding = tuple[str, str, int | None]  # the quantity, what is wrong with it, the sample


def _nan_or_infinite(values: torch.Tensor) -> str:
    return "is NaN" if values.isnan().any() else "is infinite"


def _bad_sample(tensors: Mapping[str, torch.Tensor]) -> _Finding | None:
    """Find the first sample with a NaN or an infinity, in the first tensor that has one."""
    for name, tensor in tensors.items():
        if not tensor.is_floating_point():
            continue
        # As float32, since a float64 beyond its range becomes infinite in the network.
        tensor = torch.atleast_1d(tensor.float())
        if len(bad := (~tensor.isfinite()).nonzero()):
            sample = int(bad[0, 0])
            return name, _nan_or_infinite(tensor[sample]), sample
    return None


def _divergence(tensors: Mapping[str, torch.Tensor]) -> _Finding | None:
    """Find whether the log-probabilities have fallen further than any working update makes them."""
    if "old log-probability" in tensors and "new log-probability" in tensors:
        drop = tensors["old log-probability"] - tensors["new log-probability"]
        if drop.mean() > DIVERGED:
            problem = f"diverged: it fell by {drop.max():.3g}"
            return "new log-probability", problem, int(drop.argmax())
    return None


def _bad_total(terms: Mapping[str, float], gradient_norm: float) -> _Finding | None:
    """Find the first loss term that is not finite, or else such a gradient norm."""
    totals = {f"loss/{name}": term for name, term in terms.items()} | {"gradient": gradient_norm}
    for name, total in totals.items():
        if not math.isfinite(total):
            return name, _nan_or_infinite(torch.tensor(total)), None
    return None


def _range(tensor: torch.Tensor) -> dict[str, Any]:
    """Summarise a tensor for the report: its shape, its finite range and its bad values."""
    finite = tensor[tensor.isfinite()].double()
    return {
        "shape": list(tensor.shape),
        **{
            name: getattr(finite, name)().item() if len(finite) else None
            for name in ("min", "max", "mean")
        },
        "nan": int(tensor.isnan().sum()),
        "infinite": int(tensor.isinf().sum()),
    }


def _diagnosis(report: Mapping[str, Any]) -> str:
    """Write a report as the error's message."""
    where = f" for {', '.join(report['agents'])}" if "agents" in report else ""
    if report["env"] is not None:
        where += f" in env {report['env']}"
    if report["step"] is not None:
        where += f" at its step {report['step']}"
    # Adding 0.0 turns -0.0 into 0.0.
    terms = ", ".join(f"{name} {term + 0.0:.4g}" for name, term in report["losses"].items())
    return "\n".join(
        [
            f"{report['quantity']} {report['problem']}{where}, during {report['during']}.",
            f"  loss terms:   {terms or 'none computed from this data'}",
            f"  likely cause: {report['likely_cause']}",
            f"  try:          {report['try']}",
        ]
    )
