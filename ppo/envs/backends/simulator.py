"""The backend for a batched simulator, in one of the adapters of `envs/simulators/`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.envs.backend import Step
from ppo.envs.backends.vector import VectorBackend
from ppo.envs.simulators.adapter import Simulator
from ppo.envs.terms import read_terms


def open_vector(envs: VectorEnv[Any, Any, Any], config: Config, owned: bool) -> VectorBackend:
    """Return the backend for a whole vector env, or for a simulator's adapter."""
    if isinstance(envs, Simulator):
        return SimulatorBackend(envs, config, owned)
    return VectorBackend(envs, config, owned)


class SimulatorBackend(VectorBackend):
    """Adds what simulators share: episodes that time out at different steps, and finite horizons.

    Thousands of envs that were reset together would stay in step, so that each short rollout
    showed only one phase of an episode. So training begins their episodes at different ages.

    Those first episodes are cut short, and until one time limit has passed, only the failures among
    the later ones can have ended. In mid-run that would look like a collapse, both in the logs and
    to a curriculum. So neither gets to see that time, nor the evaluation before it.
    """

    name, is_simulator = "simulator", True
    envs: Simulator

    def __init__(self, envs: Simulator, config: Config, owned: bool) -> None:
        super().__init__(envs, config, owned)
        self.reason, self.time_limit = envs.family, envs.time_limit
        self._final_observation_advice = envs.final_observation_advice
        self._has_finite_horizon, self._staggers = envs.has_finite_horizon, config.env.stagger
        # The age of each episode that began at some age; 0 once it has ended.
        self._ages: Array | None = None
        self._settling = 0  # the steps until episodes count again

    def reset(self, seed: int) -> Array:
        self._ages, self._settling = None, 0
        self.envs.hold_curriculum(True)
        return super().reset(seed)

    def begin_training(self, seed: int, mid_run: bool) -> None:
        super().begin_training(seed, mid_run)
        if self._staggers and self.time_limit is not None:
            places = np.random.default_rng(seed).permutation(self.num_envs)
            ages = places * self.time_limit // self.num_envs
            if ages.any() and self.envs.set_ages(ages):
                self._ages = arrays.convert(ages, self._latest, int)
                self._settling = self.time_limit - 1 if mid_run else 0
        self.envs.hold_curriculum(self._settling > 0)

    def step(self, actions: Array) -> Step:
        step = super().step(actions)
        if self._has_finite_horizon:
            step.terminated, step.truncated = step.ended, arrays.per_env(step.ended, False)
        return step

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state | {"ages": self._ages, "settling": self._settling} if state else {}

    def load_state_dict(self, state: dict[str, Any]) -> Array | None:
        observations = super().load_state_dict(state)
        ages, self._settling = state.get("ages"), state.get("settling", 0)
        self._ages = None if ages is None else arrays.convert(ages, self._latest, int)
        self.envs.hold_curriculum(self._settling > 0)
        return observations

    def close(self) -> None:
        self.envs.hold_curriculum(False)  # the simulator may be the user's
        super().close()

    def _annotate(self, step: Step, infos: Mapping[str, Any]) -> None:
        """Mark the episodes that do not count, and read the terms of the others."""
        scored = step.ended
        if self._ages is not None and self.time_limit is not None:
            began_old = self._ages > 0
            ages = self._ages + began_old
            # Some simulators call the limit a termination, and some reach it a step early.
            timed_out = (step.truncated & ~step.terminated) | (ages >= self.time_limit - 1)
            step.unscored = step.ended & began_old & timed_out
            self._ages, scored = ages * ~step.ended, scored & ~step.unscored
        if self._settling:
            step.unscored = step.ended
            self._settling -= 1
            if not self._settling:
                self.envs.hold_curriculum(False)
        else:
            step.terms = read_terms(infos, scored)

    def _lacks_final_observations(self) -> None:
        if not self._has_finite_horizon:  # where nothing is bootstrapped
            super()._lacks_final_observations()
