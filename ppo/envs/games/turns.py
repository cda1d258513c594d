"""Driving a PettingZoo `AECEnv`, in which one agent acts at a time."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ppo.arrays import snapshot
from ppo.envs.backends.conventions import as_reward
from ppo.envs.games.game import AgentId, Game
from ppo.envs.layers import layers
from ppo.errors import PPOError

_ATTRIBUTES = ("agents", "agent_selection", "rewards", "terminations", "truncations")
# PettingZoo's wrappers that check moves, and leave the env's attributes as they are.
_FORWARDING = {
    "AssertOutOfBoundsWrapper",
    "ClipOutOfBoundsWrapper",
    "OrderEnforcingWrapper",
    "TerminateIllegalWrapper",
}
_ROUNDING = 1e-4  # of a sum of rewards that the env keeps in float32


class TurnBasedGame(Game):
    """One step is one agent's move, and then the last turns of all agents that have finished.

    Rewards are summed from `env.rewards`, move by move. What `env.last()` reports is only compared
    with that, since some envs never set it back to 0.
    """

    @cached_property
    def _board(self) -> Any:
        """The layer to read the env's attributes from. Each wrapper that only forwards is slow."""
        return next(each for each in layers(self.env) if type(each).__name__ not in _FORWARDING)

    def state_dict(self) -> dict[str, Any]:
        own = ("_stakes", "_gathered", "_reported")
        return super().state_dict() | {name: getattr(self, name) for name in own}

    def _forget(self) -> None:
        super()._forget()
        self._set_by_move: dict[int, list[str]] = {}  # by row: the streams that its last move fed
        self._stakes: dict[int, float] = {}  # by row: what reset() has paid, until the first move
        # For each agent: its rewards since its last turn, and what `last()` reported on that turn.
        self._gathered, self._reported = [0.0] * len(self._rows), [0.0] * len(self._rows)

    def _start(self, seed: int | None) -> None:
        self.env.reset(seed=seed)
        for name in _ATTRIBUTES:
            if not hasattr(self._board, name):
                raise PPOError(
                    f"Env {self._number} has no `{name}`. PettingZoo's rule: reset() sets "
                    f"{', '.join(_ATTRIBUTES)}, _cumulative_rewards and infos."
                )
        for agent, reward in self._cumulative_rewards().items():
            row = self._row(agent)
            self._gathered[row] = self._stakes[row] = as_reward(reward, self._who(agent))
        self._note_state()
        self._find_turn([])

    def _play(self, actions: dict[AgentId, Any]) -> None:
        before = list(self._board.agents)
        while self._stakes:
            row, stake = self._stakes.popitem()
            self._note_reward(self._ids[row], stake)
        ((agent, action),) = actions.items()
        shown = self._streams_of(agent)
        self.env.step(action)
        if (now := self._streams_of(agent)) != shown:
            self._set_by_move[self._row(agent)] = [key for key, value in now.items() if value]
        if not isinstance(rewards := self._board.rewards, Mapping):
            raise PPOError(f"env.rewards of env {self._number} must be a dict by agent.")
        for each, reward in rewards.items():
            if reward is not None:
                self._gathered[self._row(each)] += self._note_reward(each, reward)
        self._note_state()
        self._find_turn(before)

    def _find_turn(self, before: list[AgentId]) -> None:
        """Give finished agents their last turns, up to an agent that must choose a move."""
        env, board = self.env, self._board
        while agents := self._end_those_gone(before):
            agent = board.agent_selection
            if agent not in agents:
                raise self._breach(
                    agent, "is the agent_selection, but not in env.agents", "only those have turns"
                )
            terminated, truncated = self._ends(agent, board.terminations, board.truncations)
            observation, info = env.observe(agent), self._info_of(agent)
            self._compare_rewards(agent)
            self._warn_of_lost_streams(agent)
            if not (terminated or truncated):
                self._note_turn(agent, observation, info)
                self._observe_others(agent, agents)
                return
            if self._has_ended[self._row(agent)]:
                raise self._breach(
                    agent,
                    "has finished, but step(None) has left it in env.agents",
                    "for a finished agent, step() calls self._was_dead_step(action) and returns",
                )
            self._observe_others(agent, agents)
            self._note_end(agent, observation, info, terminated, truncated)
            before = agents
            env.step(None)

    def _end_those_gone(self, before: list[AgentId]) -> list[AgentId]:
        """End the agents that have left without a last turn, and return those that are left."""
        env, board = self.env, self._board
        agents = list(board.agents)
        for agent in before:
            if agent in agents or self._has_ended[self._row(agent)]:
                continue
            terminated, truncated = self._ends(agent, board.terminations, board.truncations)
            if not (terminated or truncated):
                raise self._breach(
                    agent,
                    "has left env.agents, but is neither terminated nor truncated",
                    "set one of the two, and the agent leaves on its next turn, with step(None)",
                )
            observation = None if terminated else env.observe(agent)
            self._note_end(agent, observation, self._info_of(agent), terminated, truncated)
        return agents

    def _observe_others(self, agent: AgentId, agents: list[AgentId]) -> None:
        """Renew the observations of the agents that wait, if a shared critic reads them."""
        if self._wants_all_observations:
            for other in agents:
                if other != agent and (observation := self.env.observe(other)) is not None:
                    self._observations[self._row(other)] = snapshot(observation)

    def _compare_rewards(self, agent: AgentId) -> None:
        """Raise unless `last()` gives what an agent has gathered, alone or added to its sum."""
        row, cumulative = self._row(agent), self._cumulative_rewards()
        gathered, before = self._gathered[row], self._reported[row]
        reported = as_reward(cumulative.get(agent, gathered), self._who(agent))
        self._gathered[row], self._reported[row] = 0.0, reported
        if reported == gathered or not math.isfinite(gathered):  # which has a report of its own
            return
        for expected in gathered, before + gathered:
            if math.isclose(reported, expected, rel_tol=_ROUNDING, abs_tol=_ROUNDING):
                return
        raise self._breach(
            agent,
            f"has had {gathered:g} in env.rewards since its last turn, but env.last() gives it "
            f"{reported:g}",
            "each step() sets env.rewards to that move's rewards for all agents, with 0 for the "
            "others, and then calls self._accumulate_rewards()",
        )

    def _streams_of(self, agent: AgentId) -> dict[str, float]:
        """Return the values in an agent's info that feed one of `ppo.critics`."""
        values: dict[str, float] = {}
        if self._infos.has_streams and isinstance(info := self._info_of(agent), Mapping):
            self._infos.add_up_streams(info, values)
        return values

    def _warn_of_lost_streams(self, agent: AgentId) -> None:
        """Warn if an agent's move has put a cost into its info, which is gone on its next turn."""
        for key in self._set_by_move.pop(self._row(agent), ()):
            if not self._streams_of(agent).get(key):
                self._warn_once(
                    f"A move sets info[{key!r}] of its agent, but the other agents' moves clear "
                    "it, so its critic never gets it. An agent's info is read on its next turn, as "
                    "last() gives it. Keep the sum there until the agent moves again."
                )

    def _cumulative_rewards(self) -> Mapping[AgentId, Any]:
        return getattr(self._board, "_cumulative_rewards", {})

    def _info_of(self, agent: AgentId) -> Any:
        infos = getattr(self._board, "infos", None)
        return infos.get(agent) if isinstance(infos, Mapping) else None
