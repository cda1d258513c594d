"""Simulators whose step has four values, with one `done` flag for both ends of an episode.

These are rsl_rl's `VecEnv`s, among them MuJoCo Playground's `RSLRLBraxWrapper`, and Brax's
`VectorGymWrapper`, with or without its `TorchWrapper`.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.simulators.adapter import Simulator, StepResult, attribute, plain
from ppo.envs.simulators.foreign_spaces import first_row, space_of, unbounded
from ppo.envs.simulators.jax_arrays import is_jax_array, like, to_jax
from ppo.errors import ConfigError, PPOError, warn
from ppo.spaces.kinds import Space
from ppo.system.readback import when_any

_TIME_OUT_KEYS = ("time_outs", "truncation", "TimeLimit.truncated")


class DoneFlags(Simulator):
    """Splits `done` by the time-outs that `info` names. Its observations show their space."""

    family = "a vector env with done flags"

    def __init__(self, env: Any, count: int) -> None:
        if not callable(getattr(env, "reset", None)):
            message = f"{type(env).__name__} needs a reset(), with which each evaluation begins"
            raise ConfigError(message, "env.id")
        self._takes_jax = self._warned_of_time_outs = False
        super().__init__(env, count)

    @classmethod
    def recognises(cls, env: Any) -> bool:
        if isinstance(env, gym.Env | VectorEnv) or (count := attribute(env, "num_envs")) is None:
            return False
        if attribute(env, "num_actions") is not None and attribute(env, "get_observations"):
            return True
        shape: Any = getattr(attribute(env, "action_space"), "shape", None) or ()
        has_batched_box = len(shape) > 1 and shape[0] == count
        return has_batched_box and attribute(env, "single_action_space") is None

    @property
    def time_limit(self) -> int | None:
        return super().time_limit or attribute(self.env, "episode_length")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and callable(reseed := getattr(self.env, "seed", None)):
            reseed(seed)
        result = self.env.reset()
        observations, info = result if isinstance(result, tuple) else (result, {})
        self._takes_jax = is_jax_array(observations)
        if (ages := self.ages()) is not None:
            ages[:] = 0
        return _with_critic(observations, info), {}

    def step(self, actions: Any) -> StepResult:
        result = self.env.step(to_jax(actions) if self._takes_jax else actions)
        if len(result) != 4:
            raise PPOError(
                f"{type(self.env).__name__}.step() returned {len(result)} values. As a VecEnv it "
                "must return four: observations, rewards, dones, extras."
            )
        observations, rewards, done, info = result
        info = plain(info) if isinstance(info, Mapping) else {}
        done = plain(done).reshape(-1) != 0
        time_outs = next((info[key] for key in _TIME_OUT_KEYS if info.get(key) is not None), None)
        truncated = done & (False if time_outs is None else time_outs.reshape(-1) != 0)
        if time_outs is None and not self.has_finite_horizon:
            when_any(done, self._warn_of_no_time_outs)
        if "episode_metrics" in info:  # Brax's sums over each episode
            info["episode"] = info["episode_metrics"]
        return _with_critic(observations, info), plain(rewards), done & ~truncated, truncated, info

    def set_ages(self, ages: Array) -> bool:
        for name in "env_state", "_state":  # in which Playground's and Brax's wrappers keep it
            if "steps" in getattr(state := attribute(self.env, name), "info", ()):
                state.info["steps"] = like(ages, state.info["steps"])
                return True
        return super().set_ages(ages)

    def close(self, **kwargs: Any) -> None:
        with suppress(AttributeError):  # Brax's wrapper inherits a close() that it never sets up
            super().close()

    def _warn_of_no_time_outs(self, done: Array) -> None:
        if not self._warned_of_time_outs:
            self._warned_of_time_outs = True
            warn(
                "An episode has ended without extras['time_outs'], so every end counts as one "
                "after which no reward follows. If some are time limits, mark them there."
            )

    def _autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode.SAME_STEP

    def _single_spaces(self) -> tuple[Space, Space]:
        size = getattr(self.env, "num_actions", None)
        actions = first_row(self.env.action_space) if size is None else unbounded((int(size),))
        return space_of(self.reset()[0]), actions


def _with_critic(observations: Any, info: Any) -> Any:
    """Join the critic's observations to the policy's, if they come in `info` as before rsl_rl 3."""
    observations = plain(observations)
    critic = info.get("observations", {}).get("critic") if isinstance(info, Mapping) else None
    if arrays.is_tensor(observations) and critic is not None:
        return {"policy": observations, "critic": critic}
    return observations
