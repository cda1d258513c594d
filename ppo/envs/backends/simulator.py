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


def open_vector(envs: VectorEnv[Any, Any, Any], config: Config, owned: bool) -> VectorBackend:
    """Return the backend for a whole vector env, or for a simulator's adapter."""
    if isinstance(envs, Simulator):
        return SimulatorBackend(envs, config, owned)
    return VectorBackend(envs, config, owned)


class SimulatorBackend(VectorBackend):
    """Adds what simulators share: episodes that time out at different steps, and finite horizons.

    Thousands of envs that were reset together would stay in step, so that each short rollout
    showed only one phase of an episode. `stagger` lets them begin at different ages.
    """

    name, is_simulator = "simulator", True
    envs: Simulator

    def __init__(self, envs: Simulator, config: Config, owned: bool) -> None:
        super().__init__(envs, config, owned)
        self.reason, self.time_limit = envs.family, envs.time_limit
        self._final_observation_advice = envs.final_observation_advice
        self._has_finite_horizon = envs.has_finite_horizon
        self._began_old: Array | None = None  # bools: still in an episode that `stagger` has aged

    def reset(self, seed: int) -> Array:
        self._began_old = None
        return super().reset(seed)

    def stagger(self, seed: int) -> None:
        if self.time_limit is None:
            return
        places = np.random.default_rng(seed).permutation(self.num_envs)
        ages = places * self.time_limit // self.num_envs
        if self.envs.set_ages(ages):
            self._began_old = arrays.convert(ages > 0, self._latest, bool)

    def step(self, actions: Array) -> Step:
        step = super().step(actions)
        if self._has_finite_horizon:
            step.terminated, step.truncated = step.ended, step.truncated & False
        return step

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state | {"began_old": self._began_old} if state else state

    def load_state_dict(self, state: dict[str, Any]) -> Array | None:
        observations = super().load_state_dict(state)
        saved = state.get("began_old")
        self._began_old = None if saved is None else arrays.convert(saved, self._latest, bool)
        return observations

    def _annotate(self, step: Step, infos: Mapping[str, Any]) -> None:
        """Mark the shortened episodes too, and leave them out of the terms where that can be."""
        scored = step.ended
        if self._began_old is not None:
            step.shortened = self._began_old & step.truncated & ~step.terminated
            self._began_old = self._began_old & ~step.ended
            scored = scored & ~step.shortened
        step.terms = self._term_reader.read(infos, scored)
