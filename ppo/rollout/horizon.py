"""Noticing that the discount makes the policy short-sighted, and then lengthening the horizon.

A policy can learn to collect a quick reward that leaves it stuck for the rest of the episode. The
discount hides that loss, but the episodes show it: their openings improve, and their rest does not.
"""

import math
import statistics
from collections.abc import Iterable
from typing import Any, NamedTuple

from ppo.config.keys import PPOConfig
from ppo.errors import warn
from ppo.rollout.episodes import Ending

LONG_GAMMA, LONG_LAMBDA = 0.9999, 0.98
_FIRST_EPISODES, _RECENT_EPISODES = 8, 16
_LEAST_LENGTH = 4  # of an episode that counts, in openings
_STANDARD_ERRORS = 4  # by which the opening must pay more than the rest
_LEAST_SHARE_OF_GAIN = 0.25  # what the rest should gain in a step, over what the opening has gained


class _RewardsPerStep(NamedTuple):
    """An episode's mean reward per step, in its opening and after it."""

    opening: float
    rest: float


def opening_steps(ppo: PPOConfig) -> int | None:
    """Return the length of an episode's opening: half the horizon. None if none is watched."""
    if not ppo.extend_horizon or ppo.gamma >= LONG_GAMMA:
        return None
    return max(round(0.5 / (1 - ppo.gamma)), 1)


class Horizon:
    """Gives the gamma and lambda in use: the config's, or longer ones once episodes ask for it.

    A single termination ends the watch. Where episodes can end, a longer horizon makes each end a
    larger shock to the advantages, and costs more than it gains.
    """

    def __init__(self, ppo: PPOConfig) -> None:
        self._opening = opening_steps(ppo)
        self._settings = [ppo.extend_horizon, ppo.gamma, ppo.gae_lambda]
        self.is_extended = self._has_terminated = False
        self._first: list[_RewardsPerStep] = []
        self._recent: list[_RewardsPerStep] = []

    def discounts(self, ppo: PPOConfig) -> tuple[float, float]:
        """Return gamma and lambda."""
        if self.is_extended:
            return max(ppo.gamma, LONG_GAMMA), max(ppo.gae_lambda, LONG_LAMBDA)
        return ppo.gamma, ppo.gae_lambda

    def metrics(self, ppo: PPOConfig) -> dict[str, float]:
        if not ppo.extend_horizon:
            return {}
        return dict(
            zip(("schedule/gamma", "schedule/gae_lambda"), self.discounts(ppo), strict=True)
        )

    def watch(self, endings: Iterable[Ending]) -> bool:
        """Take note of some finished episodes, and return whether they extend the horizon."""
        if self._opening is None or self.is_extended:
            return False
        for opening, total, length, terminated in endings:
            self._has_terminated |= terminated
            if length >= _LEAST_LENGTH * self._opening and not math.isnan(opening):
                kept = self._first if len(self._first) < _FIRST_EPISODES else self._recent
                rest = (total - opening) / (length - self._opening)
                kept.append(_RewardsPerStep(opening / self._opening, rest))
        del self._recent[:-_RECENT_EPISODES]
        self.is_extended = not self._has_terminated and self._is_short_sighted()
        return self.is_extended

    def _is_short_sighted(self) -> bool:
        """Whether openings clearly pay more than the rest, and have had nearly all the gain."""
        if len(self._recent) < _RECENT_EPISODES:
            return False
        leads = [episode.opening - episode.rest for episode in self._recent]
        if (
            statistics.fmean(leads)
            <= _STANDARD_ERRORS * statistics.stdev(leads) / len(leads) ** 0.5
        ):
            return False
        before, now = _mean(self._first), _mean(self._recent)
        gain = now.opening - before.opening
        return gain > 0 and now.rest - before.rest < _LEAST_SHARE_OF_GAIN * gain

    def state_dict(self) -> dict[str, Any]:
        return {
            "settings": self._settings,
            "is_extended": self.is_extended,
            "has_terminated": self._has_terminated,
            "first": [list(episode) for episode in self._first],
            "recent": [list(episode) for episode in self._recent],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on with a watch. Under another gamma or lambda, or with none saved, it restarts."""
        if state.get("settings") == self._settings:
            self.is_extended, self._has_terminated = state["is_extended"], state["has_terminated"]
            self._first = [_RewardsPerStep(*episode) for episode in state["first"]]
            self._recent = [_RewardsPerStep(*episode) for episode in state["recent"]]


def warn_of_lost_horizon(ppo: PPOConfig, parent_state: dict[str, Any]) -> None:
    """Warn if a run leaves gamma to the defaults, and starts from one whose horizon extended."""
    if parent_state.get("is_extended") and "gamma" not in ppo.model_fields_set:
        warn(
            "The run in run.init_from had extended its horizon, and this one begins with a short "
            f"one. To keep it, set ppo.gamma={LONG_GAMMA} ppo.gae_lambda={LONG_LAMBDA}."
        )


def _mean(episodes: list[_RewardsPerStep]) -> _RewardsPerStep:
    return _RewardsPerStep(*map(statistics.fmean, zip(*episodes, strict=True)))
