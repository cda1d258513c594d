"""Noticing that the discount makes the policy short-sighted, and then lengthening the horizon.

A policy can learn to collect a quick reward that leaves it stuck for the rest of the episode. The
discount hides that loss, but the episodes show it: their openings improve, and their rest does not.
"""

import math
import statistics
from collections.abc import Iterable
from typing import Any, NamedTuple

from ppo.config.keys import PPOConfig
from ppo.rollout.episodes import Ending

LONG_GAMMA, LONG_LAMBDA = 0.9999, 0.98
_FIRST_EPISODES, _RECENT_EPISODES = 8, 16
_LEAST_OPENINGS = 4  # an episode counts if it is at least this many openings long
_CLEAR = 4  # standard errors
_LEAST_SHARE_OF_GAIN = 0.25  # what the rest should gain in a step, over what the opening has gained


class _Rates(NamedTuple):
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
        self.is_extended = self._has_terminated = False
        self._first: list[_Rates] = []
        self._recent: list[_Rates] = []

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
            if length >= _LEAST_OPENINGS * self._opening and not math.isnan(opening):
                kept = self._first if len(self._first) < _FIRST_EPISODES else self._recent
                rest = (total - opening) / (length - self._opening)
                kept.append(_Rates(opening / self._opening, rest))
        del self._recent[:-_RECENT_EPISODES]
        self.is_extended = not self._has_terminated and self._is_short_sighted()
        return self.is_extended

    def _is_short_sighted(self) -> bool:
        """Whether openings clearly pay more than the rest, and have had nearly all the gain."""
        if len(self._recent) < _RECENT_EPISODES:
            return False
        leads = [rates.opening - rates.rest for rates in self._recent]
        if statistics.fmean(leads) <= _CLEAR * statistics.stdev(leads) / len(leads) ** 0.5:
            return False
        before, now = _mean(self._first), _mean(self._recent)
        gain = now.opening - before.opening
        return gain > 0 and now.rest - before.rest < _LEAST_SHARE_OF_GAIN * gain

    def state_dict(self) -> dict[str, Any]:
        return {
            "opening": self._opening,
            "is_extended": self.is_extended,
            "has_terminated": self._has_terminated,
            "first": [list(rates) for rates in self._first],
            "recent": [list(rates) for rates in self._recent],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on with a watch. Under another `ppo.gamma`, or with none saved, it begins anew."""
        if state and state["opening"] == self._opening:
            self.is_extended, self._has_terminated = state["is_extended"], state["has_terminated"]
            self._first = [_Rates(*rates) for rates in state["first"]]
            self._recent = [_Rates(*rates) for rates in state["recent"]]


def _mean(episodes: list[_Rates]) -> _Rates:
    return _Rates(*map(statistics.fmean, zip(*episodes, strict=True)))
