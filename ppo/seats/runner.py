"""Stepping the training games, and keeping track of where they stand."""

from typing import Any

import numpy as np

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.envs.backend import Backend
from ppo.envs.infos import InfoReader
from ppo.rollout.runner import EnvRunner
from ppo.seats.joint import Flags, Outcome, acting_in, check_finite, lineup_in
from ppo.seats.parties import Position


class GameRunner(EnvRunner):
    """Steps games with joint actions, and checks what they return. `position` says what is next."""

    position: Position

    def __init__(self, envs: Backend, config: Config) -> None:
        super().__init__(envs, config, np.zeros(envs.num_envs))
        self._lineup, self._info_keys = lineup_in(envs), InfoReader(config).keys

    def begin(self, observations: Array) -> None:
        check_finite(observations, self._lineup, self.env_steps, "the envs' reset")
        self._start_from(observations, arrays.per_env(observations, True))
        self._stand_at(np.ones((self._envs.num_envs, len(self._lineup.agents)), bool))

    def play(self, actions: Array, stuck: Flags) -> Outcome:
        """Play a joint action in each game. Those that are `stuck` begin anew after it."""
        self.env_steps = self.env_steps + 1
        step = self._timed_step(arrays.copy(actions))
        check_finite(step.next_observations, self._lineup, self.env_steps, "collection")
        if arrays.any_true(stuck := stuck & ~step.ended):
            step = self._truncate(step, stuck)
        if step.observations is not step.next_observations:
            check_finite(step.observations, self._lineup, self.env_steps, "a reset")
        self._accept(step.observations)
        self._stand_at(self.position.fresh_after(step.started))
        return Outcome(step, self._info_keys)

    def save_episodes(self) -> dict[str, Any]:
        return super().save_episodes() | {"fresh": self.position.fresh}

    def restore_episodes(self, state: dict[str, Any]) -> None:
        super().restore_episodes(state)
        self._stand_at(state["fresh"])

    def _stand_at(self, fresh: Flags) -> None:
        joint = self.observations
        self.position = Position(joint, self._envs.masks, acting_in(joint), fresh)
