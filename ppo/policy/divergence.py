"""The Kullback-Leibler divergence between two action distributions, in closed form."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch.nn import functional

from ppo.errors import PPOError
from ppo.policy.distributions import (
    Bernoulli,
    Beta,
    Categorical,
    Distribution,
    Gaussian,
    Joint,
    MultiCategorical,
    Squashed,
)

Tensor = torch.Tensor


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return KL(p || q) for each state, [batch]. Gradients flow into both distributions.

    Both must be of one kind and size. If `q` masks an action that `p` allows, the result is huge
    (about 1e20) instead of infinite, so mask both alike.
    """
    kind, other = _kind_of(p), _kind_of(q)
    if kind is not other:
        raise PPOError(
            f"kl_divergence needs two distributions of one kind, not a {type(p).__name__} and a "
            f"{type(q).__name__}."
        )
    return _FORMULAS[kind](p, q)


def _kind_of(distribution: object) -> type:
    """Return the class that defines the density, so a subclass that keeps it keeps its formula."""
    kind = next((base for base in type(distribution).__mro__ if "log_prob" in vars(base)), None)
    if kind is None or kind not in _FORMULAS:
        given = type(distribution)
        raise PPOError(
            f"kl_divergence has no formula for a {given.__module__}.{given.__qualname__}. It takes "
            f"ppo's {', '.join(known.__name__ for known in _FORMULAS)}. For others, estimate it as "
            "p.log_prob(actions) - q.log_prob(actions), with actions drawn from p."
        )
    return kind


def _require_same(what: str, of_p: object, of_q: object) -> None:
    if of_p != of_q:
        raise PPOError(f"kl_divergence needs the same {what} in p and q, not {of_p} and {of_q}.")


def _categorical(p: Categorical, q: Categorical) -> Tensor:
    _require_same("number of actions", p.mask_size, q.mask_size)
    probs = p.probs
    return (probs * torch.where(probs > 0, p.logits - q.logits, 0)).sum(-1)


def _multi_categorical(p: MultiCategorical, q: MultiCategorical) -> Tensor:
    _require_same("choices and values", list(p.logits.shape[-2:]), list(q.logits.shape[-2:]))
    return _categorical(p, q).sum(-1)


def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    _require_same("number of bits", p.logits.shape[-1], q.logits.shape[-1])
    log_scales = functional.softplus(q.logits) - functional.softplus(p.logits)
    return (p.probs * (p.logits - q.logits) + log_scales).sum(-1)


def _gaussian(p: Gaussian, q: Gaussian) -> Tensor:
    _require_same("action size", p.mean.shape[-1], q.mean.shape[-1])
    spread = (p.std / q.std).square() + ((p.mean - q.mean) / q.std).square()
    return (q.log_std - p.log_std + (spread - 1) / 2).sum(-1)


def _beta(p: Beta, q: Beta) -> Tensor:
    _require_same("action size", p.alpha.shape[-1], q.alpha.shape[-1])
    # The means under p of log(x) and log(1 - x), for x in [0, 1].
    of_total = (p.alpha + p.beta).digamma()
    above, below = p.alpha.digamma() - of_total, p.beta.digamma() - of_total
    terms = (p.alpha - q.alpha) * above + (p.beta - q.beta) * below
    return (terms + q.log_scale() - p.log_scale()).sum(-1)


def _joint(p: Joint, q: Joint) -> Tensor:
    _require_same("parts", list(p.parts), list(q.parts))
    return reduce(torch.add, (kl_divergence(part, q.parts[n]) for n, part in p.parts.items()))


_FORMULAS: dict[type, Callable[[Any, Any], Tensor]] = {
    Categorical: _categorical,
    MultiCategorical: _multi_categorical,
    Bernoulli: _bernoulli,
    Gaussian: _gaussian,
    Squashed: _gaussian,  # tanh is invertible, so it leaves the divergence as it is
    Beta: _beta,
    Joint: _joint,
}
