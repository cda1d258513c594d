"""The score of finished episodes, in the env's own rewards."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppo.envs.backend import Mask, Step


@dataclass
class Episodes:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    successes: list[bool] | None = None  # None if the env reports no success

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths))

    @property
    def success_rate(self) -> float | None:
        return None if self.successes is None else float(np.mean(self.successes))

    def metrics(self, prefix: str, score_range: Sequence[float] | None) -> dict[str, float]:
        if not self.returns:
            return {}
        metrics = {"return": self.mean_return, "length": self.mean_length}
        if self.success_rate is not None:
            metrics["success"] = self.success_rate
        if score_range is not None:
            low, high = score_range
            metrics["normalized_score"] = (self.mean_return - low) / (high - low)
        return {f"{prefix}/{name}": value for name, value in metrics.items()}


class Scorekeeper:
    """Adds up steps into episodes, and averages the chosen `info` keys."""

    def __init__(self, num_envs: int, info_keys: Sequence[str] = ()) -> None:
        self.unseen_info_keys = set(info_keys)
        self._info_keys = info_keys
        self._returns = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)
        self._finished = Episodes()
        self._successes: list[bool] = []
        self._reports_success = False
        self._info: dict[str, list[float]] = defaultdict(list)

    def record(self, step: Step, counted: Mask) -> None:
        self._returns += np.where(counted, step.rewards, 0)
        self._lengths += counted
        self._reports_success |= step.success is not None
        for key in self._info_keys:
            if key in step.info:
                self._info[key] += step.info[key][counted & ~np.isnan(step.info[key])].tolist()
        if (ended := step.ended & counted).any():
            self.finish(ended, step)

    def finish(self, envs: Mask, step: Step) -> None:
        self._finished.returns += self._returns[envs].tolist()
        self._finished.lengths += self._lengths[envs].tolist()
        # Some envs mention success only when it happens, so silence counts as failure.
        success = np.zeros(len(envs)) if step.success is None else step.success
        self._successes += (success[envs] > 0).tolist()
        self.abandon(envs)

    def abandon(self, envs: Mask) -> None:
        self._returns[envs] = self._lengths[envs] = 0

    def take_episodes(self) -> Episodes:
        """The episodes finished since the last call."""
        finished, self._finished = self._finished, Episodes()
        finished.successes = self._successes if self._reports_success else None
        self._successes = []
        return finished

    def take_info(self) -> dict[str, float]:
        means = {key: float(np.mean(values)) for key, values in self._info.items() if values}
        self._info.clear()
        self.unseen_info_keys -= set(means)
        return {f"info/{key}": mean for key, mean in means.items()}
