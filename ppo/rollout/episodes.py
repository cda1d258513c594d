"""The score of finished episodes, in the env's own rewards."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.backend import Step


@dataclass
class Episodes:
    """The returns, lengths and successes of some finished episodes."""

    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    successes: list[bool] | None = None  # None if the env reports no success
    # Each episode's sum of the stream of each critic that has an `info_key`, by the critic's name.
    critic_returns: dict[str, list[float]] = field(default_factory=dict, kw_only=True)

    @staticmethod
    def joined(parts: Sequence["Episodes"]) -> "Episodes":
        """Join the episodes of several ranks."""
        successes = [won for part in parts for won in part.successes or [False] * part.episodes]
        return Episodes(
            [total for part in parts for total in part.returns],
            [length for part in parts for length in part.lengths],
            successes if any(part.successes for part in parts) else None,
            critic_returns={
                name: [total for part in parts for total in part.critic_returns[name]]
                for name in parts[0].critic_returns
            },
        )

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns)) if self.returns else math.nan

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns)) if self.returns else math.nan

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths)) if self.lengths else math.nan

    @property
    def success_rate(self) -> float | None:
        return None if self.successes is None else float(np.mean(self.successes))

    def metrics(self, prefix: str, score_range: Sequence[float] | None) -> dict[str, float]:
        """Return the means as `prefix/name` metrics; none if no episode has finished."""
        if not self.returns:
            return {}
        metrics = {"return": self.mean_return, "length": self.mean_length}
        for name, totals in self.critic_returns.items():
            metrics[f"return/{name}"] = float(np.mean(totals))
        if self.success_rate is not None:
            metrics["success"] = self.success_rate
        if score_range is not None:
            low, high = score_range
            metrics["normalized_score"] = (self.mean_return - low) / (high - low)
        return {f"{prefix}/{name}": value for name, value in metrics.items()}


class Ending(NamedTuple):
    """How an episode went, for `Horizon`."""

    opening_return: float  # over its first steps; NaN if those passed before the watch began
    total_return: float
    length: int
    terminated: bool


class Scorekeeper:
    """Adds up steps into episodes, and averages the chosen `info` keys and a simulator's terms.

    It takes NumPy arrays; `Step.when_read` gives those of a tensor env. `streams` holds the
    `info` keys that are also summed over each episode, by a critic's name. With
    `opening_steps`, it also keeps each episode's `Ending`.
    """

    def __init__(
        self,
        num_envs: int,
        info_keys: Sequence[str] = (),
        streams: Mapping[str, str] | None = None,
        opening_steps: int | None = None,
    ) -> None:
        self._opening_steps, self._openings = opening_steps, np.zeros(num_envs)
        self._endings: list[Ending] = []
        self._streams = streams or {}
        self._sums = {name: np.zeros(num_envs) for name in self._streams}
        self._finished_sums: dict[str, list[float]] = {name: [] for name in self._streams}
        self.unseen_info_keys = set(info_keys)
        self._returns, self._lengths = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self._finished: list[tuple[Array, Array, Array]] = []  # returns, lengths, successes
        self._reports_success = False
        self._info: dict[str, list[Array]] = {key: [] for key in info_keys}
        self._terms: dict[str, list[Array]] = {}

    def record(self, step: Step, counted: Array) -> Array:
        """Add a step of the `counted` envs, and return which of them finished an episode.

        The episode of an env that crashed is dropped, and so is an `unscored` one.
        """
        if step.crashed is not None:
            self.abandon(step.crashed)
            counted = counted & ~step.crashed
        self._returns += step.rewards * counted
        self._lengths += counted
        if self._opening_steps is not None:
            np.copyto(self._openings, self._returns, where=self._lengths <= self._opening_steps)
        if step.info:
            self._reports_success |= step.success is not None
            for key in self._info.keys() & step.info.keys():
                self._info[key].append(step.info[key][counted])
            for name, key in self._streams.items():
                if key in step.info:
                    reported = counted & ~np.isnan(step.info[key])
                    self._sums[name][reported] += step.info[key][reported]
        for name, values in step.terms.items():
            self._terms.setdefault(name, []).append(np.ravel(values))
        ended = step.ended & counted
        if step.unscored is not None:
            self.abandon(step.unscored)
            ended &= ~step.unscored
        if arrays.any_true(ended):
            self.finish(ended, step)
        return ended

    def finish(self, envs: Array, step: Step) -> None:
        """Count the episodes of `envs` as finished, with `step` as their last."""
        # Some envs mention success only when it happens, so silence counts as failure.
        success = ~envs if step.success is None else step.success > 0
        self._finished.append((self._returns[envs], self._lengths[envs], success[envs]))
        for name, sums in self._sums.items():
            self._finished_sums[name] += sums[envs].tolist()
        if self._opening_steps is not None:
            columns = (
                self._openings,
                self._returns,
                self._lengths,
                step.terminated & ~step.truncated,
            )
            self._endings += map(Ending, *(column[envs].tolist() for column in columns))
        self.abandon(envs)

    def abandon(self, envs: Array) -> None:
        """Drop the unfinished episodes of `envs`."""
        self._returns[envs] = self._lengths[envs] = 0
        for sums in self._sums.values():
            sums[envs] = 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "reports_success": self._reports_success,
            "unseen": self.unseen_info_keys,
            "returns": self._returns,
            "lengths": self._lengths,
            "sums": self._sums,
            "openings": self._openings,
            "opening_steps": self._opening_steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._reports_success = state["reports_success"]
        self.unseen_info_keys &= state["unseen"]
        self._returns = arrays.convert(state["returns"], self._returns, float)
        self._lengths = arrays.convert(state["lengths"], self._lengths, int)
        if "openings" in state and state.get("opening_steps") == self._opening_steps:
            self._openings = arrays.convert(state["openings"], self._returns, float)
        else:
            self._openings = np.full_like(self._returns, np.nan)
        for name in self._sums:
            self._sums[name] = arrays.convert(state["sums"][name], self._returns, float)

    def take_episodes(self) -> Episodes:
        """Return the episodes finished since the last call."""
        sums, self._finished_sums = self._finished_sums, {name: [] for name in self._streams}
        if not self._finished:
            return Episodes(critic_returns=sums)
        returns, lengths, successes = (
            np.concatenate(column).tolist() for column in zip(*self._finished, strict=True)
        )
        self._finished.clear()
        return Episodes(
            returns, lengths, successes if self._reports_success else None, critic_returns=sums
        )

    def take_endings(self) -> list[Ending]:
        """Return the endings since the last call."""
        endings, self._endings = self._endings, []
        return endings

    def take_info_means(self) -> dict[str, float]:
        """Return the mean of each chosen `info` key that was reported since the last call."""
        means = _take_means(self._info)
        self.unseen_info_keys -= means.keys()
        return means

    def take_info(self) -> dict[str, float]:
        """Return those means and the means of a simulator's terms, as metrics."""
        metrics = {f"info/{key}": mean for key, mean in self.take_info_means().items()}
        terms = _take_means(self._terms)
        return metrics | {f"simulator/{name}": mean for name, mean in terms.items()}


def _take_means(records: dict[str, list[Array]]) -> dict[str, float]:
    """Empty each list of arrays, and return the mean of its numbers other than NaN."""
    means = {}
    for name, batches in records.items():
        if batches:
            values = np.concatenate(batches)
            batches.clear()
            if len(reported := values[~np.isnan(values)]):
                means[name] = float(reported.mean())
    return means
