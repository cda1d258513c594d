"""The result of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ppo.rollout.episodes import Episodes


@dataclass
class Evaluation(Episodes):
    """The result of an evaluation."""

    capped_episodes: int = 0  # cut off by eval.max_episode_steps
    stuck_steps: int = 0  # steps taken while the env was stuck
    random_actions: int = 0  # of those, the ones that eval.random_when_stuck replaced
    # The mean of each kept `info` key, over the steps that reported it.
    info: dict[str, float] = field(default_factory=dict)

    @property
    def reward_per_step(self) -> float:
        """The mean reward of a step, which scores an env whose episodes never end."""
        return self.mean_return / self.mean_length

    def to_dict(self) -> dict[str, Any]:
        """Return the summary and every field, as `ppo evaluate --json` prints them."""
        names = ("episodes", "mean_return", "std_return", "mean_length", "success_rate")
        return {name: getattr(self, name) for name in names} | vars(self)

    def metrics(self, prefix: str, score_range: Sequence[float] | None) -> dict[str, float]:
        counts = ("capped_episodes", "stuck_steps", "random_actions")
        counted = {f"{prefix}/{name}": getattr(self, name) for name in counts}
        counted[f"{prefix}/reward_per_step"] = self.reward_per_step
        counted |= {f"{prefix}/info/{key}": mean for key, mean in self.info.items()}
        return super().metrics(prefix, score_range) | counted

    @property
    def return_text(self) -> str:
        """The return's mean and std, as in "500 +/- 0"."""
        return f"{self.mean_return:.6g} +/- {self.std_return:.3g}"

    def __str__(self) -> str:
        if not self.episodes:
            return "no episode was played"
        parts = [
            f"return {self.return_text} over {self.episodes} episodes",
            f"length {self.mean_length:.6g}",
        ]
        parts += [f"{name} {fmean(sums):.6g}" for name, sums in self.critic_returns.items()]
        if self.success_rate is not None:
            parts.append(f"success {self.success_rate:.0%}")
        if self.capped_episodes:
            parts.append(f"{self.capped_episodes} cut off by eval.max_episode_steps")
            parts.append(f"reward per step {self.reward_per_step:.4g}")
        if self.stuck_steps:
            parts.append(f"stuck for {self.stuck_steps} steps, {self.random_actions} at random")
        return ", ".join(parts)
