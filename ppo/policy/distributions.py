"""Action distributions.

They are leaner than torch.distributions, which checks its arguments on the host and spends more
time on broadcasting than a small network spends on its layers.
"""

import math

import torch

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Categorical:
    def __init__(self, logits: torch.Tensor) -> None:
        self.logits = logits.log_softmax(-1)  # [batch, action]

    @property
    def probs(self) -> torch.Tensor:
        return self.logits.exp()

    @property
    def mode(self) -> torch.Tensor:
        return self.logits.argmax(-1)

    def sample(self) -> torch.Tensor:
        # The Gumbel-max trick: exact, and cheaper than torch.multinomial.
        return (self.logits - torch.rand_like(self.logits).log_().neg_().log_()).argmax(-1)

    def log_prob(self, actions: torch.Tensor) -> torch.Tensor:
        return self.logits.gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> torch.Tensor:
        return -(self.probs * self.logits).sum(-1)

    def masked(self, legal: torch.Tensor) -> "Categorical":
        # The lowest float, not -inf, so that an illegal action adds 0 to the entropy and not NaN.
        return Categorical(self.logits.masked_fill(~legal, torch.finfo(self.logits.dtype).min))


class Gaussian:
    """Independent normals, one per action dimension."""

    def __init__(self, mean: torch.Tensor, log_std: torch.Tensor) -> None:
        self.mean = mean  # [batch, size]
        self.log_std = log_std  # [size] or [batch, size]
        self.std = log_std.exp()

    @property
    def mode(self) -> torch.Tensor:
        return self.mean

    def sample(self) -> torch.Tensor:
        return torch.addcmul(self.mean, self.std, torch.randn_like(self.mean))

    def log_prob(self, actions: torch.Tensor) -> torch.Tensor:
        distance = (actions - self.mean) / self.std
        constant = -_LOG_SQRT_2PI * actions.shape[-1]
        return constant - torch.add(self.log_std, distance * distance, alpha=0.5).sum(-1)

    def entropy(self) -> torch.Tensor:
        return (self.log_std + (0.5 + _LOG_SQRT_2PI)).sum(-1).expand(self.mean.shape[:-1])


Distribution = Categorical | Gaussian
