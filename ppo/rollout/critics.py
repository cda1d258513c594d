"""The further reward streams of `ppo.critics`: their rewards, advantages and value losses."""

from collections.abc import Mapping

import torch

from ppo.config.critic_keys import CriticConfig, weight_name
from ppo.config.keys import PPOConfig
from ppo.errors import ConfigError
from ppo.policy.network import Output
from ppo.policy.normalizers import RewardScaler
from ppo.rollout.advantages import (
    continuing_advantages,
    explained_variance,
    generalized_advantages,
    transitions_only,
)
from ppo.rollout.buffer import RewardStream, Rollout
from ppo.rollout.minibatches import Batch
from ppo.system.ranks import Ranks

Tensor = torch.Tensor


class Critic:
    """Scales one stream's rewards, and estimates their advantages."""

    def __init__(self, settings: CriticConfig, ppo: PPOConfig, num_envs: int, ranks: Ranks) -> None:
        self._settings = settings
        normalizes = settings.normalize_rewards
        self._normalizes = ppo.normalize_rewards if normalizes is None else normalizes
        # A clip would shrink a rare, large cost, and so change what its weight means.
        self.scaler = RewardScaler(num_envs, ppo.gamma, ranks, clips=False)
        self.follow(ppo.gamma, ppo.gae_lambda)

    def follow(self, gamma: float, gae_lambda: float) -> None:
        """Take the gamma and lambda of the env's reward, except where the stream has its own."""
        own = self._settings
        self._gamma = self.scaler.gamma = gamma if own.gamma is None else own.gamma
        self._lambda = gae_lambda if own.gae_lambda is None else own.gae_lambda

    @property
    def scale(self) -> Tensor:
        """The size, in the stream's own units, of one unit of what its head learns."""
        return _scale_of(self.scaler, self._normalizes)

    def scaled(self, rewards: Tensor, rollout: Rollout) -> Tensor:
        """Learn the scale from one rollout's rewards, and return them in that scale."""
        if not self._normalizes:
            return rewards
        ended = rollout.ended if self._settings.episodic else torch.zeros_like(rollout.ended)
        scaled: Tensor = self.scaler(rewards, ended, rollout.valid)
        return scaled

    def advantages(self, stream: RewardStream, rollout: Rollout) -> Tensor:
        """Return the stream's advantages, [time, env], in the scale of its head."""
        discounts = self._gamma, self._lambda
        if not self._settings.episodic:
            return continuing_advantages(stream.rewards, stream.timeline, rollout.valid, *discounts)
        terminated = rollout.terminated if self._settings.bootstrap else rollout.ended
        return generalized_advantages(
            stream.rewards,
            stream.values,
            stream.next_values,
            terminated,
            rollout.truncated,
            *discounts,
        )


class Critics:
    """Adds the streams of `ppo.critics` to the estimate and the loss. With none, it does nothing.

    `reward_scaler` is that of the env's reward, and `scheduled` holds the streams' weights.
    """

    def __init__(
        self,
        ppo: PPOConfig,
        reward_scaler: RewardScaler,
        scheduled: Mapping[str, Tensor],
        ranks: Ranks,
    ) -> None:
        self._ppo, self._reward_scaler = ppo, reward_scaler
        self._scheduled, self._ranks = scheduled, ranks
        returns = reward_scaler.returns
        self.by_name = {
            name: Critic(settings, ppo, len(returns), ranks)
            for name, settings in ppo.critics.items()
        }
        self.scalers = {name: each.scaler.to(returns.device) for name, each in self.by_name.items()}

    def follow(self, gamma: float, gae_lambda: float) -> None:
        """Pass a new gamma and lambda of the env's reward on to its scaler, and to the streams."""
        self._reward_scaler.gamma = gamma
        for critic in self.by_name.values():
            critic.follow(gamma, gae_lambda)

    def set_rewards(self, rollout: Rollout, name: str, rewards: Tensor) -> None:
        """Give one of the rollout's streams its rewards, [time, env]."""
        stream = rollout.critics[name]
        stream.raw_rewards, stream.rewards = rewards, self.by_name[name].scaled(rewards, rollout)

    def estimate(self, rollout: Rollout) -> None:
        """Give each of the rollout's streams its advantages and returns."""
        for name, critic in self.by_name.items():
            stream = rollout.critics[name]
            stream.advantages = critic.advantages(stream, rollout).masked_fill(~rollout.valid, 0)
            stream.returns = stream.advantages + stream.values

    def combine(self, advantages: Tensor, rollout: Rollout) -> Tensor:
        """Return the reward's advantages plus each stream's, weighted in the env's units."""
        if not self.by_name:
            return advantages
        # Each head learns in a scale of its own, which its factor undoes.
        factors = [self._reward_scale()]
        terms = [advantages]
        for name, critic in self.by_name.items():
            factors.append(self._weight(name) * critic.scale)
            terms.append(rollout.critics[name].advantages)
        mix = torch.stack(factors)
        if self._ppo.normalize_rewards:  # back to a size near 1
            mix = mix / mix.norm()
        return (torch.stack(terms, -1) * mix.float()).sum(-1)

    def losses(self, batch: Batch, output: Output) -> dict[str, Tensor]:
        """Return the value loss of each head, by the name of its term."""
        losses = {}
        for name in self.by_name:
            errors = value_errors(
                output.critic_values[name],
                batch.critic_old_values[name],
                batch.critic_returns[name],
                self._ppo.value_clip,
            )
            losses[f"value/{name}"] = self._ppo.value_coef * batch.mean(errors)
        return losses

    def scales(self) -> dict[str, float]:
        """Return what turns each head's values into the env's units; "" names the reward's."""
        scales = {name: float(critic.scale) for name, critic in self.by_name.items()}
        return {"": float(self._reward_scale())} | scales

    def metrics(self, rollout: Rollout) -> dict[str, float]:
        """Return each stream's mean reward over all ranks, its weight, and how its head fits."""
        metrics = {}
        for name, stream in rollout.critics.items():
            rewards = transitions_only(stream.raw_rewards, rollout.valid)
            local = float(rewards.sum(dtype=torch.float64)), len(rewards)
            total, count = map(sum, zip(*self._ranks.gather(local), strict=True))
            if count:
                metrics[f"train/reward_per_step/{name}"] = total / count
            metrics[f"schedule/{weight_name(name)}"] = float(self._weight(name))
            fit = explained_variance(stream.values, stream.returns, rollout.valid)
            if fit is not None:
                metrics[f"update/explained_variance/{name}"] = fit
        return metrics

    def weighted_rewards(self, rollout: Rollout) -> list[Tensor]:
        """Return the rewards of the streams that now move the policy."""
        return [stream.rewards for name, stream in rollout.critics.items() if self._weight(name)]

    def _reward_scale(self) -> Tensor:
        return _scale_of(self._reward_scaler, self._ppo.normalize_rewards)

    def _weight(self, name: str) -> Tensor:
        weight = self._scheduled[weight_name(name)].detach()
        if weight.numel() != 1 or not weight.isfinite():
            message = f"a hook has set it to {weight}, but it must be one finite number"
            raise ConfigError(message, f"ppo.critics.{name}.weight")
        return weight.reshape(()).to(self._reward_scaler.returns)


def _scale_of(scaler: RewardScaler, is_used: bool) -> Tensor:
    """Return what a scaler divides rewards by, or 1 if it is not used."""
    std = scaler.moments.std
    return std if is_used else torch.ones_like(std)


def value_errors(values: Tensor, old: Tensor, returns: Tensor, clip: float | None) -> Tensor:
    """Return each value's squared error. With `clip`, moving further from `old` gains nothing."""
    errors = torch.nn.functional.mse_loss(values, returns, reduction="none")
    if clip is None:
        return errors
    clipped = values.clamp(old - clip, old + clip)
    return torch.max(errors, (clipped - returns) ** 2)
