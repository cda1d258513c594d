"""Running normalisation of observations and rewards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from ppo.arrays import ArrayDict
from ppo.policy.discounting import discounted_sums
from ppo.system.ranks import ONE_PROCESS, Ranks

_REWARD_CLIP = 10.0  # in standard deviations: one outlier must not dominate an update
_EPSILON = 1e-8  # added to a variance; see `RunningMoments.fit_epsilon`
_ROUNDING = {torch.float32: 1e-6, torch.float64: 1e-13}  # relative errors that arithmetic leaves
_TINY_BOX, _TINY_FEATURE = 1e-4, 1e-6  # first values below these show tiny units


class RunningMoments(nn.Module):
    """A running mean and variance, in float64 so that a large mean costs no precision.

    `dtype` is that of the samples. Without `any_scale`, the epsilon in `std` is a constant.
    """

    def __init__(
        self,
        shape: tuple[int, ...] = (),
        dtype: torch.dtype = torch.float32,
        any_scale: bool = True,
    ) -> None:
        super().__init__()
        self._rounding, self._any_scale = _ROUNDING[dtype], any_scale
        self.count = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.mean = nn.Buffer(torch.zeros(shape, dtype=torch.float64))
        self.variance = nn.Buffer(torch.ones(shape, dtype=torch.float64))
        self.epsilon = nn.Buffer(torch.full_like(self.mean, _EPSILON), persistent=False)
        self.register_load_state_dict_post_hook(_fit_loaded_epsilon)  # type: ignore[no-untyped-call]

    def update(self, samples: torch.Tensor, chosen: torch.Tensor | None = None) -> None:
        """Merge `samples`, [n, *shape], or the `chosen` ones, by Chan's pooling formula."""
        if samples.shape[0] == 0:
            return
        samples = samples.double()
        if chosen is None:
            added = self.count.new_full((), samples.shape[0])
            mean = samples.sum(0).div_(added)
            deviations = samples - mean
            variance = deviations.mul_(deviations).sum(0).div_(added)
            share = added / self.count.add_(added)
        else:
            added = chosen.sum()
            weights = (chosen.double() / added.clamp(min=1)).view(-1, *[1] * self.mean.ndim)
            mean = (samples * weights).sum(0)
            variance = ((samples - mean).square() * weights).sum(0)
            share = added / self.count.add_(added).clamp(min=1)
        shift = mean - self.mean
        self.variance.lerp_(variance.addcmul_(shift, shift - share * shift), share)
        self.mean.lerp_(mean, share)

    def fit_epsilon(self) -> None:
        """Lower the epsilon of each feature whose variance it would drown.

        A feature that is constant, or varies only by rounding, keeps the full epsilon and so stays
        near 0. The result depends on the moments alone, so it need not be saved.
        """
        if not self._any_scale:
            return
        std, size = self.variance.sqrt(), self.mean.abs()
        varies = (std > self._rounding * size) & (std > _noise_around_zero(size + std))
        # The cube makes the epsilon negligible soon below the threshold, but without a jump.
        lowered = _EPSILON * (self.variance / _EPSILON).clamp(max=1) ** 3
        fitted = torch.where(varies, lowered, _EPSILON)
        self.epsilon.copy_(torch.where(self.count > 0, fitted, self.epsilon))

    def guess_epsilon(self, samples: torch.Tensor) -> None:
        """Set the epsilon by the size of the first `samples`, until there are moments to fit."""
        if not self._any_scale or self.count > 0 or samples.numel() == 0:
            return
        size = samples.to(self.mean).abs().amax(0)
        if 0 < size.max() < _TINY_BOX:
            self.epsilon.fill_(_EPSILON * size.max().square())
        tiny = (size > _noise_around_zero(size)) & (size < _TINY_FEATURE)
        self.epsilon.copy_(torch.where(tiny, _EPSILON * size.square(), self.epsilon))

    @contextmanager
    def pooling(self, ranks: Ranks) -> Iterator[None]:
        """Pool the samples that all ranks add during the block, and then fit the epsilon.

        Fitting it here, once a rollout, keeps that work out of every step.
        """
        with self._sharing_samples(ranks):
            yield
        self.fit_epsilon()

    @contextmanager
    def _sharing_samples(self, ranks: Ranks) -> Iterator[None]:
        if ranks.size == 1:
            yield
            return
        count, origin, variance = self.count.clone(), self.mean.clone(), self.variance.clone()
        yield
        # What this rank has added: a count, a sum and a sum of squares, around the old mean.
        shift = self.mean - origin
        squares = self.count * (self.variance + shift.square()) - count * variance
        added = [moment.cpu() for moment in (self.count - count, self.count * shift, squares)]
        more, total, squares = (
            torch.stack(by_rank).sum(0).to(origin)
            for by_rank in zip(*ranks.gather(added), strict=True)
        )
        self.count.copy_(count + more)
        if self.count > 0:
            self.mean.copy_(origin + total / self.count)
            pooled = (count * variance + squares) / self.count - (total / self.count).square()
            self.variance.copy_(pooled.clamp(min=0))

    @property
    def std(self) -> torch.Tensor:
        return (self.variance + self.epsilon).sqrt()


def _noise_around_zero(sizes: torch.Tensor) -> torch.Tensor:
    """Return the size of what rounding leaves of a 0, beside features of these sizes."""
    largest = sizes.max() if sizes.numel() else sizes.sum()
    return _ROUNDING[torch.float64] * largest.clamp(max=1)


def _fit_loaded_epsilon(moments: RunningMoments, _: Any) -> None:
    moments.fit_epsilon()


class ObservationNormalizer(RunningMoments):
    """Standardises frames with the running moments, and clips them to ± `clip`.

    An `epsilon` that is given stays as it is.
    """

    def __init__(
        self,
        shape: tuple[int, ...] = (),
        dtype: torch.dtype = torch.float32,
        any_scale: bool = True,
        clip: float = 10.0,
        epsilon: float | None = None,
    ) -> None:
        super().__init__(shape, dtype, any_scale and epsilon is None)
        self.clip = clip
        if epsilon is not None:
            self.epsilon.fill_(epsilon)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        centered = frames.to(self.mean.device) - self.mean
        return centered.div_(self.std).clamp_(-self.clip, self.clip).float()


class FrameNormalizers(ObservationNormalizer):
    """Has moments for each frame of a stack, so its shape is [frame, ...]."""

    def update(self, samples: torch.Tensor, chosen: torch.Tensor | None = None) -> None:
        super().update(samples.unsqueeze(1).expand(-1, *self.mean.shape), chosen)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Normalise [env, frame, ...]. A shorter stack is taken for the newest frames."""
        newest = slice(len(self.mean) - frames.shape[1], None)
        centered = frames.to(self.mean.device) - self.mean[newest]
        return centered.div_(self.std[newest]).clamp_(-self.clip, self.clip).float()


class PartNormalizers(nn.Module):
    """Normalises the named parts of a nested observation, and passes on the others."""

    def __init__(self, by_name: dict[str, ObservationNormalizer]) -> None:
        super().__init__()
        self.by_name = by_name
        self.parts = nn.ModuleList(self.by_name.values())

    def update(self, frames: ArrayDict, chosen: torch.Tensor | None = None) -> None:
        for name, normalizer in self.by_name.items():
            normalizer.update(frames[name], chosen)

    @contextmanager
    def pooling(self, ranks: Ranks) -> Iterator[None]:
        with ExitStack() as stack:
            for normalizer in self.by_name.values():
                stack.enter_context(normalizer.pooling(ranks))
            yield

    def forward(self, frames: ArrayDict) -> ArrayDict:
        parts = dict(frames.items())
        for name, normalizer in self.by_name.items():
            if name in parts:  # acting leaves out those that only the critic reads
                parts[name] = normalizer.forward(parts[name])
        return ArrayDict(parts)


class RewardScaler(nn.Module):
    """Divides rewards by the running std of the discounted return.

    The mean is kept: shifting rewards would change whether ending an episode pays.
    """

    def __init__(
        self,
        num_envs: int,
        gamma: float,
        ranks: Ranks = ONE_PROCESS,
        any_scale: bool = True,
        clips: bool = True,
    ) -> None:
        super().__init__()
        self.gamma, self._ranks, self._clips = gamma, ranks, clips
        self.moments = RunningMoments(any_scale=any_scale)
        self.returns = nn.Buffer(torch.zeros(num_envs, dtype=torch.float64))

    def forward(
        self, rewards: torch.Tensor, ended: torch.Tensor, valid: torch.Tensor
    ) -> torch.Tensor:
        """Learn from one rollout and return its scaled rewards. All are [time, env]."""
        terms, goes_on = rewards.double() * valid, ~ended
        terms[0] = torch.where(valid[0], terms[0].add(self.returns, alpha=self.gamma), self.returns)
        # These sums run towards the past: step t takes over from t - 1, if its episode went on.
        goes_on_before = goes_on.roll(1, 0).double()
        decays = torch.where(valid, self.gamma * goes_on_before, goes_on_before)
        returns = discounted_sums(terms.flip(0), decays.flip(0)).flip(0)
        self.returns.copy_(returns[-1] * goes_on[-1])
        with self.moments.pooling(self._ranks):
            self.moments.update(returns.flatten(), valid.flatten())
        scaled = rewards / self.moments.std
        return scaled.clamp(-_REWARD_CLIP, _REWARD_CLIP) if self._clips else scaled
