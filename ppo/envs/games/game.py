"""What parallel and turn-based games share: keeping the joint observation of lineup.py."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from ppo.arrays import snapshot
from ppo.config.keys import Config
from ppo.config.reading.dotted_keys import nested
from ppo.envs.backends.conventions import as_ends, as_reward
from ppo.envs.games.casting import find_groups
from ppo.envs.games.lineup import (
    INFO,
    MASK_SOURCES,
    OBSERVATIONS,
    STATE,
    STATUS,
    Column,
    JointActions,
    Lineup,
    blank_member,
)
from ppo.envs.infos import InfoReader
from ppo.envs.layers import Adapter
from ppo.envs.mask_reader import PLACES, MaskReader
from ppo.errors import PPOError
from ppo.spaces.mask_format import MASK_KEY

AgentId = Hashable  # as the env has it. Everywhere else an agent goes by its id as text
Joint = dict[str, Any]
_NUMBERS = {float, int, np.float64, np.float32}  # rewards that need no closer look


class Game(Adapter, gym.Env[Joint, Joint]):
    """Plays a PettingZoo env as one Gymnasium env, whose episode ends when no agent is left.

    So the backends step, restart and replay it as any other. A subclass drives the env, and reports
    what happens through `_note_reward`, `_note_turn` and `_note_end`. Members are private so that
    they hide none of the env's from `training_envs`.
    """

    _state: Any  # what `env.state()` last gave

    def __init__(self, env: Any, lineup: Lineup, config: Config, number: int) -> None:
        self.env, self._lineup, self._number = env, lineup, number
        self._ids = list(env.possible_agents)
        self._rows = {agent: row for row, agent in enumerate(self._ids)}
        self._infos, self._warn_once = InfoReader(config), config.origin.warn_once
        self._mask_readers = _mask_readers(lineup, config)
        self._blanks = [blank_member(space) for space in lineup.observation_spaces.values()]
        self._wants_all_observations = (
            config.env.agents.critic == "shared" and lineup.state_space is None
        )
        self.observation_space = lineup.joint_observation_space(len(self._infos.keys))
        self.action_space = JointActions(lineup)
        self.metadata = dict(getattr(env, "metadata", None) or {})
        self.render_mode = getattr(env, "render_mode", None)
        self._add_picture: Callable[[Any], None] | None = None
        self._forget()

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Joint, Joint]:
        self._forget()
        self._begin_step()
        self._start(seed)
        if not self._acting:
            raise PPOError(
                f"Env {self._number} has no agent to act after reset(). PettingZoo's rule: reset() "
                "fills env.agents, and clears the terminations and truncations."
            )
        return self._joint(), {}

    def step(self, action: Joint) -> tuple[Joint, float, bool, bool, Joint]:
        actions = {self._ids[row]: action[self._lineup.agents[row]] for row in self._acting}
        self._begin_step()
        self._play(actions)
        is_over = not self._acting
        if is_over and self._add_picture is not None:
            self._add_picture(self.render())
        return self._joint(), sum(self._status[:, Column.REWARD].tolist()), is_over, False, {}

    def render(self) -> Any:
        return self.env.render()

    @contextmanager
    def filming(self, add_picture: Callable[[Any], None]) -> Iterator[None]:
        """Hand over the picture of a game's end, before the backend resets it."""
        self._add_picture = add_picture
        try:
            yield
        finally:
            self._add_picture = None

    def close(self) -> None:
        self.env.close()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_acting", "_observations", "_has_ended")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @abstractmethod
    def _start(self, seed: int | None) -> None:
        """Reset the env, and note who acts first."""

    @abstractmethod
    def _play(self, actions: dict[AgentId, Any]) -> None:
        """Play the actions of the acting agents, and note all that follows up to the next turn."""

    def _note_reward(self, agent: AgentId, given: Any) -> float:
        """Add a reward to those of this step, and return it as a float."""
        row = self._row(agent)
        reward = float(given) if type(given) in _NUMBERS else as_reward(given, self._who(agent))
        if reward and self._has_ended[row]:
            self._warn_once(
                f"Agent {agent!r} gets a reward after its episode has ended. That counts in its "
                "score, but it cannot learn from it. Pay it on its last step, or keep it in the "
                "game until then."
            )
        if reward:
            self._status[row, Column.REWARD] += reward
        return reward

    def _note_turn(self, agent: AgentId, observation: Any, info: Any) -> None:
        """Note that an agent must act next, on this observation."""
        row = self._row(agent)
        if self._has_ended[row]:
            raise self._breach(
                agent, "acts again after its episode ended", "an agent is back only after reset()"
            )
        if observation is None:
            raise self._breach(
                agent, "has no observation to act on", "each agent in env.agents gets one"
            )
        info = info if isinstance(info, Mapping) else {}
        self._status[row, Column.ACTING] = 1
        self._acting.append(row)
        self._read_mask(agent, observation, info)
        self._keep(row, observation, info)

    def _note_end(
        self, agent: AgentId, observation: Any, info: Any, terminated: bool, truncated: bool
    ) -> None:
        """Note that an agent's episode has ended, with this last observation."""
        row = self._row(agent)
        if observation is None and not terminated:
            raise self._breach(
                agent,
                "is truncated without a last observation, whose value is needed",
                "an agent's last step still gives its observation",
            )
        self._has_ended[row] = True
        self._status[row, Column.TERMINATED : Column.TRUNCATED + 1] = terminated, truncated
        self._keep(row, observation, info if isinstance(info, Mapping) else {})

    def _note_state(self) -> None:
        """Read `env.state()`, if the critic needs it."""
        if self._lineup.state_space is not None:
            self._state = snapshot(self.env.state())

    def _ends(self, agent: AgentId, terminations: Any, truncations: Any) -> tuple[bool, bool]:
        """Return whether an agent is terminated and truncated. One bool stands for all agents."""
        flags = [
            given.get(agent, False) if isinstance(given, Mapping) else given
            for given in (terminations, truncations)
        ]
        if type(flags[0]) is bool and type(flags[1]) is bool:
            return flags[0], flags[1]
        return as_ends(flags[0], flags[1], self._who(agent))

    def _row(self, agent: AgentId) -> int:
        if agent not in self._rows:
            raise self._breach(
                agent, "is not in possible_agents", "that lists every agent that can ever appear"
            )
        return self._rows[agent]

    def _who(self, agent: AgentId) -> str:
        return f"Agent {agent!r} of env {self._number}"

    def _breach(self, agent: AgentId, problem: str, rule: str) -> PPOError:
        """Return the error for an env that breaks PettingZoo's contract."""
        return PPOError(f"{self._who(agent)} {problem}. PettingZoo's rule: {rule}.")

    def _forget(self) -> None:
        self._observations = list(self._blanks)
        self._has_ended = [False] * len(self._rows)
        self._state = None
        if self._lineup.state_space is not None:
            self._state = blank_member(self._lineup.state_space)

    def _begin_step(self) -> None:
        count = len(self._rows)
        self._acting: list[int] = []  # the rows of the agents whose turn comes next
        self._status = np.zeros((count, len(Column)))
        self._info = np.zeros((2, count, len(self._infos.keys)))
        self._masks = np.ones(self._lineup.mask_size, np.int8)
        for row, has_ended in enumerate(self._has_ended):
            if has_ended:
                self._observations[row] = self._blanks[row]

    def _keep(self, row: int, observation: Any, info: Mapping[str, Any]) -> None:
        if observation is not None:
            self._observations[row] = snapshot(observation)
        if info and not self._infos.outer_keys.isdisjoint(info):
            found: dict[str, Any] = {}
            self._infos.read_one(info, 0, 1, found)
            for key, (value,) in found.items():
                if not np.isnan(value):
                    self._info[:, row, self._infos.keys.index(key)] = value, 1

    def _read_mask(self, agent: AgentId, observation: Any, info: Mapping[str, Any]) -> None:
        row = self._rows[agent]
        name = self._lineup.agents[row]
        reader = self._mask_readers[name]
        reader.settle(self.env, observation, info)
        if not reader.active:
            reader.notice_late_mask(info)
            if reader.found:
                self._warn_once(reader.describe_unused())
            return
        mask = reader.read(self.env, observation, info, f"agent {agent!r} of env {self._number}")
        if reader.format.allows_nothing(mask[None])[0]:
            raise self._breach(
                agent,
                f"must act, but its {PLACES[reader.source]} allows nothing",
                "an agent without a legal move is terminated, skipped, or given a way to pass",
            )
        self._masks[self._lineup.mask_places[name]] = mask
        self._status[row, Column.MASK_SOURCE] = MASK_SOURCES.index(reader.source)

    def _joint(self) -> Joint:
        observations = dict(zip(self._lineup.agents, self._observations, strict=True))
        joint = {OBSERVATIONS: observations, STATUS: self._status, INFO: self._info}
        if len(self._masks):
            joint[MASK_KEY] = self._masks
        if self._lineup.state_space is not None:
            joint[STATE] = self._state
        return joint


def _mask_readers(lineup: Lineup, config: Config) -> dict[str, MaskReader]:
    """Return a reader for each agent, which follows the `env.action_mask` of its policy."""
    readers = {}
    for group, agents in find_groups(lineup, config.env.agents).items():
        own = nested(config.env.agents.settings.get(group, {})).get("env") or {}
        for agent in agents:
            setting, place = (
                own.get("action_mask", config.env.action_mask),
                lineup.mask_places[agent],
            )
            if setting in PLACES and lineup.mask_size and place.start == place.stop:
                setting = "none"  # it is meant for the agents whose actions can be masked
            readers[agent] = MaskReader(setting, lineup.action_spaces[agent])
    return readers
