"""The scores of finished games: returns over the agents and by policy, and who has won."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppo.arrays import Array, any_true
from ppo.config.agent_keys import AUTO
from ppo.config.keys import Config
from ppo.envs.backend import Step
from ppo.envs.games.casting import Groups
from ppo.envs.games.lineup import Lineup
from ppo.envs.infos import SUCCESS_KEYS
from ppo.rollout.episodes import Scorekeeper
from ppo.seats.joint import Flags, Outcome

WIN, DRAW, LOSS = 1, 0, -1
_ROUNDING = 1e-6  # of the largest return in a game
_GAMES_FOR_CONSTANT_SUM = 8


class GameResult(NamedTuple):
    """How one game went for the scored agents."""

    env: int
    returns: Array  # [agent], of all agents
    by_group: dict[str, float]  # the mean return of each group's scored agents, if it had any
    outcome: int | None  # WIN, DRAW or LOSS; None if there was no opponent


class GameScores(Scorekeeper):
    """Scores a game by the mean return of the agents that took part, less those of an opponent.

    `scored`, [env, agent], marks the agents that are no opponent's. It may change between games.
    """

    def __init__(
        self, num_envs: int, lineup: Lineup, groups: Groups, teams: Groups, config: Config
    ) -> None:
        super().__init__(num_envs, config.kept_info_keys, config.critic_info_keys)
        shape = (num_envs, len(lineup.agents))
        self.scored = np.ones(shape, bool)
        self.results: list[GameResult] = []  # until the caller takes them
        self._groups = dict(zip(groups, lineup.membership(groups.values()), strict=True))
        self._teams = lineup.membership(teams.values())
        self._took_part, self.agent_returns = np.zeros(shape, bool), np.zeros(shape)
        self._agent_sums = {name: np.zeros(shape) for name in self._streams}

    def record_outcome(self, outcome: Outcome, counted: Flags) -> Flags:
        """Add a step of the `counted` envs, and return which of them finished a game."""
        step, is_counted = outcome.step, counted[:, None]
        self._took_part |= (outcome.acting | outcome.ended) & is_counted
        self.agent_returns += outcome.rewards * is_counted
        success = {}
        for key, values in outcome.info.items():
            given = ~np.isnan(values) & self.scored & is_counted
            if key in SUCCESS_KEYS:
                has_failed = (given & (values <= 0)).any(1)
                success[key] = (given.any(1) & ~has_failed).astype(float)
                self._reports_success = True
            if key in self._info:
                self._info[key].append(values[given])
            for name in (name for name, source in self._streams.items() if source == key):
                self._agent_sums[name][given] += values[given]
        if step.crashed is not None:
            self.abandon(step.crashed)
            counted = counted & ~step.crashed
        self._lengths += counted
        ended: Flags = step.ended & counted
        if any_true(ended):
            self.finish(ended, replace(step, info=success))
        return ended

    def finish(self, envs: Array, step: Step) -> None:
        for env in np.flatnonzero(envs).tolist():
            returns, ours = self.agent_returns[env].copy(), self._took_part[env] & self.scored[env]
            self._returns[env] = _mean(returns, ours)
            for name, sums in self._agent_sums.items():
                self._sums[name][env] = _mean(sums[env], ours)
            groups = {name: ours & members for name, members in self._groups.items()}
            by_group = {name: _mean(returns, own) for name, own in groups.items() if own.any()}
            self.results.append(GameResult(env, returns, by_group, self._outcome(env)))
        super().finish(envs, step)

    def abandon(self, envs: Array) -> None:
        super().abandon(envs)
        for table in self._tables().values():
            table[envs] = 0

    def take_results(self) -> list[GameResult]:
        results, self.results = self.results, []
        return results

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"by_agent": self._tables()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, table in self._tables().items():
            if state["by_agent"][name].shape == table.shape:  # or else the games begin anew
                table[:] = state["by_agent"][name]

    def _tables(self) -> dict[str, Array]:
        streams = {f"sums/{name}": sums for name, sums in self._agent_sums.items()}
        return {"took_part": self._took_part, "returns": self.agent_returns} | streams

    def _outcome(self, env: int) -> int | None:
        """Compare the scored team's mean return with that of the best other team."""
        returns, took_part, scored = self.agent_returns[env], self._took_part[env], self.scored[env]
        if scored.all():
            return None
        others = [team & took_part for team in self._teams if not (team & scored).any()]
        best = max((_mean(returns, team) for team in others if team.any()), default=0.0)
        lead = _mean(returns, took_part & scored) - best
        if abs(lead) <= _ROUNDING * abs(returns).max():
            return DRAW
        return WIN if lead > 0 else LOSS


def is_zero_sum(returns: list[Array]) -> bool:
    """Whether these games' returns, each [agent], show that one agent's gain is the others' loss.

    That is so if they add up to 0, or in many games to one constant that is shared out in different
    ways. Games without any reward show nothing.
    """
    games = np.array([game for game in returns if game.any()])
    if not len(games):
        return False
    sums, rounding = games.sum(1), _ROUNDING * abs(games).max()
    if (abs(sums) <= rounding).all():
        return True
    is_constant = len(games) >= _GAMES_FOR_CONSTANT_SUM and np.ptp(sums) <= rounding
    return bool(is_constant and np.ptp(games, axis=0).max() > rounding)


def warn_if_zero_sum(returns: list[Array], config: Config) -> None:
    """Warn if these games are zero-sum, although the run has found no need of an opponent."""
    if config.eval.opponent == AUTO and is_zero_sum(returns):
        config.origin.warn_once(
            "One agent's gain is the others' loss, so the mean return says nothing of the policy, "
            "and cannot choose `best`. Set eval.opponent=random, or none to accept that."
        )


def group_means(results: list[GameResult]) -> dict[str, list[float]]:
    """Return each group's mean return in each game in which it was scored."""
    means: dict[str, list[float]] = {}
    for result in results:
        for name, mean in result.by_group.items():
            means.setdefault(name, []).append(mean)
    return means


def _mean(values: Array, chosen: Flags) -> float:
    return float(values[chosen].sum()) / max(int(chosen.sum()), 1)
