"""Action distributions.

They are leaner than torch.distributions, which checks its arguments on the host and spends more
time on broadcasting than a small network spends on its layers.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce

import torch
from torch.nn import functional

Tensor = torch.Tensor

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
# The logit of what cannot be chosen. Not -inf, which makes the entropy and its gradient NaN.
_IMPOSSIBLE = -1e20
_INSIDE = 1 - 1e-6  # a Beta's log-density is infinite at the very ends of its range


class Distribution(ABC):
    """A batch of distributions over raw actions, one for each state."""

    mask_size = 0  # the number of entries in one state's action mask

    @property
    @abstractmethod
    def mode(self) -> Tensor:
        """The deterministic action, [batch, ...]."""

    @abstractmethod
    def sample(self) -> Tensor:
        """Draw a raw action for each state, [batch, ...]."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each state's whole raw action, [batch]."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """Return the entropy of each state's distribution, [batch]."""

    def masked(self, legal: Tensor) -> "Distribution":
        """Return the distribution over the legal actions alone. `legal` is [batch, mask_size]."""
        return self

    def explore(self, directions: Tensor) -> Tensor:
        """Sample with gSDE's noise `directions`, [batch, feature + 1, size], where they apply."""
        return self.sample()


class Categorical(Distribution):
    """One choice among the values of a Discrete action, from `logits` of [batch, action]."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits.log_softmax(-1)  # [batch, action]
        self.mask_size = logits.shape[-1]

    @property
    def probs(self) -> Tensor:
        return self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def sample(self) -> Tensor:
        # The Gumbel-max trick: exact, and cheaper than torch.multinomial. A draw of 0 would rank
        # a legal action below the illegal ones.
        uniform = torch.rand_like(self.logits).clamp_(min=1e-20)
        return (self.logits - uniform.log_().neg_().log_()).argmax(-1)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.logits.gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits).sum(-1)

    def masked(self, legal: Tensor) -> "Categorical":
        return Categorical(torch.where(legal, self.logits, _IMPOSSIBLE))


class MultiCategorical(Categorical):
    """The independent choices of a MultiDiscrete action, padded to one length.

    `logits` is [batch, choice, value]. `slots` is [choice, value]: each entry's place in a flat
    row, or the row's length for padding.
    """

    def __init__(self, flat_logits: Tensor, slots: Tensor) -> None:
        padded = functional.pad(flat_logits, (0, 1), value=_IMPOSSIBLE)
        super().__init__(padded.index_select(1, slots.flatten()).view(-1, *slots.shape))
        self.mask_size = flat_logits.shape[-1]
        self._flat_logits, self._slots = flat_logits, slots

    def log_prob(self, actions: Tensor) -> Tensor:
        return super().log_prob(actions).sum(-1)

    def entropy(self) -> Tensor:
        return super().entropy().sum(-1)

    def masked(self, legal: Tensor) -> "MultiCategorical":
        # Above the padding, so that even an idle env's empty mask gives a member of the space.
        logits = torch.where(legal, self._flat_logits, _IMPOSSIBLE / 2)
        return MultiCategorical(logits, self._slots)


class Bernoulli(Distribution):
    """The independent bits of a MultiBinary action."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits  # [batch, size]

    @property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @property
    def mode(self) -> Tensor:
        return (self.logits > 0).float()

    def sample(self) -> Tensor:
        return (torch.rand_like(self.logits) < self.probs).float()

    def log_prob(self, actions: Tensor) -> Tensor:
        return (actions * self.logits - functional.softplus(self.logits)).sum(-1)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)


class Gaussian(Distribution):
    """Independent normals, one per action dimension.

    `unit_noise` turns the directions of `explore` into standard normal noise.
    """

    def __init__(
        self, mean: Tensor, log_std: Tensor, unit_noise: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        self.mean = mean  # [batch, size]
        self.log_std = log_std  # [size] or [batch, size]
        self.std = log_std.exp()
        self._unit_noise = unit_noise

    @property
    def mode(self) -> Tensor:
        return self.mean

    def sample(self) -> Tensor:
        return torch.addcmul(self.mean, self.std, torch.randn_like(self.mean))

    def explore(self, directions: Tensor) -> Tensor:
        if self._unit_noise is None:
            return self.sample()
        return torch.addcmul(self.mean, self.std, self._unit_noise(directions))

    def log_prob(self, actions: Tensor) -> Tensor:
        distance = (actions - self.mean) / self.std
        constant = -_LOG_SQRT_2PI * actions.shape[-1]
        return constant - torch.add(self.log_std, distance * distance, alpha=0.5).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + _LOG_SQRT_2PI)).sum(-1).expand(self.mean.shape[:-1])


class Squashed(Gaussian):
    """The density and entropy of tanh(x), for a normal x.

    The raw action is x itself, which a saturated tanh would not give back. `quadrature` holds
    Gauss-Hermite points and weights, since the entropy has no closed form.
    """

    def __init__(self, inner: Gaussian, quadrature: Tensor) -> None:
        vars(self).update(vars(inner))
        self._points, self._weights = quadrature[0], quadrature[1]

    def log_prob(self, actions: Tensor) -> Tensor:
        return super().log_prob(actions) - _log_slope_of_tanh(actions).sum(-1)

    def entropy(self) -> Tensor:
        points = torch.addcmul(self.mean[..., None], self.std[..., None], self._points)
        return super().entropy() + (_log_slope_of_tanh(points) * self._weights).sum((-2, -1))


def _log_slope_of_tanh(x: Tensor) -> Tensor:
    """Return log(1 - tanh(x)^2), in a form that stays finite for large x."""
    return torch.add(x, functional.softplus(-2 * x)).sub(math.log(2)).mul(-2)


class Beta(Distribution):
    """Independent Betas, stretched to [-1, 1]. `mode` is the mean, which a flat one has too."""

    def __init__(self, alpha: Tensor, beta: Tensor) -> None:
        self.alpha, self.beta = alpha, beta  # [batch, size]

    @property
    def mean(self) -> Tensor:
        return (self.alpha - self.beta) / (self.alpha + self.beta)

    @property
    def std(self) -> Tensor:
        total = self.alpha + self.beta
        return 2 * (self.alpha * self.beta / (total + 1)).sqrt() / total

    @property
    def mode(self) -> Tensor:
        return self.mean

    def sample(self) -> Tensor:
        # For x ~ Gamma(alpha) and y ~ Gamma(beta), x / (x + y) follows Beta(alpha, beta).
        shapes = torch.stack([self.alpha, self.beta])
        gamma = torch.distributions.Gamma(shapes, torch.ones_like(shapes), validate_args=False)
        high, low = gamma.sample().unbind()
        return ((high - low) / (high + low)).clamp(-_INSIDE, _INSIDE)

    def log_prob(self, actions: Tensor) -> Tensor:
        inside = actions.clamp(-_INSIDE, _INSIDE)
        above, below = ((1 + inside) / 2).log(), ((1 - inside) / 2).log()
        return ((self.alpha - 1) * above + (self.beta - 1) * below - self.log_scale()).sum(-1)

    def entropy(self) -> Tensor:
        total = self.alpha + self.beta
        terms = (self.alpha - 1) * self.alpha.digamma() + (self.beta - 1) * self.beta.digamma()
        return (self.log_scale() - terms + (total - 2) * total.digamma()).sum(-1)

    def log_scale(self) -> Tensor:
        """Return the log of the density's normalising constant on [-1, 1]."""
        beta_function = self.alpha.lgamma() + self.beta.lgamma() - (self.alpha + self.beta).lgamma()
        return beta_function + math.log(2)


class Joint(Distribution):
    """The independent `parts` of a Dict or Tuple action, whose raw actions have these `sizes`."""

    def __init__(self, parts: dict[str, Distribution], sizes: list[int]) -> None:
        self.parts, self._sizes = parts, sizes
        self.mask_size = sum(part.mask_size for part in parts.values())

    @property
    def mode(self) -> Tensor:
        return self._join([part.mode for part in self.parts.values()])

    def sample(self) -> Tensor:
        return self._join([part.sample() for part in self.parts.values()])

    def explore(self, directions: Tensor) -> Tensor:
        pairs = zip(self.parts.values(), directions.split(self._sizes, -1), strict=True)
        return self._join([part.explore(columns) for part, columns in pairs])

    def log_prob(self, actions: Tensor) -> Tensor:
        terms = []
        for part, raw in zip(self.parts.values(), actions.split(self._sizes, -1), strict=True):
            if isinstance(part, Categorical):
                raw = raw.long().reshape(part.logits.shape[:-1])
            terms.append(part.log_prob(raw))
        return reduce(torch.add, terms)

    def entropy(self) -> Tensor:
        return reduce(torch.add, (part.entropy() for part in self.parts.values()))

    def masked(self, legal: Tensor) -> "Joint":
        masks = iter(legal.split([part.mask_size for part in self.parts.values()], -1))
        return Joint({n: part.masked(next(masks)) for n, part in self.parts.items()}, self._sizes)

    def _join(self, actions: list[Tensor]) -> Tensor:
        pairs = zip(actions, self._sizes, strict=True)
        return torch.cat([raw.reshape(-1, size).float() for raw, size in pairs], -1)


def parts_of(distribution: Distribution) -> dict[str, Distribution]:
    """Return the distribution of each part of an action, by the part's name."""
    return distribution.parts if isinstance(distribution, Joint) else {"": distribution}


def continuous_stds(distribution: Distribution) -> list[Tensor]:
    """Return the std of each Box part of the action."""
    parts = parts_of(distribution).values()
    return [part.std for part in parts if isinstance(part, Gaussian | Beta)]
