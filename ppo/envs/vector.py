"""A user's Gymnasium VectorEnv, in any autoreset mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from ppo.envs.backend import Backend, Mask, Step
from ppo.envs.wrappers import CopyObservation
from ppo.errors import ConfigError, PPOError, warn


class VectorBackend(Backend):
    """The vector env is closed with the backend only if it is `owned`."""

    name = "vector"

    def __init__(self, envs: VectorEnv[Any, Any, Any], info_keys: Sequence[str], owned: bool):
        self.envs = envs
        self.num_envs = envs.num_envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.time_limit = envs.spec.max_episode_steps if envs.spec else None
        self.env_name = envs.spec.id if envs.spec else type(envs.unwrapped).__name__
        self.info_keys = info_keys
        self.mode = _autoreset_mode(envs)
        self.reason = f"the given {type(envs).__name__}, autoreset mode {self.mode.value}"
        base = envs.unwrapped
        # Others, such as Gymnasium's native CartPole, ignore a reset mask and reset every env.
        self.can_restart = self.mode is AutoresetMode.DISABLED or isinstance(
            base, SyncVectorEnv | AsyncVectorEnv
        )
        self._owned = owned
        self._idle = np.zeros(self.num_envs, bool)
        # In same-step mode Gymnasium does not copy `final_obs` before the reset, which an env
        # that reuses its array overwrites. We can prevent that in this process, but not in workers.
        same_step = self.mode is AutoresetMode.SAME_STEP
        self._distrust_final = same_step and isinstance(base, AsyncVectorEnv)
        if same_step and isinstance(base, SyncVectorEnv):
            base.envs = [
                env if isinstance(env, CopyObservation) else CopyObservation(env)
                for env in base.envs
            ]

    def reset(self, seed: int) -> NDArray[Any]:
        self._idle = np.zeros(self.num_envs, bool)
        self._latest = self._copy(self.envs.reset(seed=seed)[0])
        return self._latest

    def step(self, actions: NDArray[Any]) -> Step:
        result, rewards, terminated, truncated, infos = self.envs.step(actions)
        observations = outcomes = self._copy(result)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        started = ended = terminated | truncated
        watched: dict[str, Any] = {}
        if self.mode is AutoresetMode.NEXT_STEP:
            self._read_infos(infos, ~self._idle, watched)
            started, self._idle = self._idle, ended
        elif self.mode is AutoresetMode.SAME_STEP:
            self._read_infos(infos, ~ended, watched)
            if ended.any():
                self._read_infos(infos.get("final_info", infos), ended, watched)
                outcomes = self._with_final_observations(observations, infos, ended)
                self._check_final_observations(outcomes, observations, truncated)
        else:
            self._read_infos(infos, np.ones_like(ended), watched)
            if ended.any():
                observations = outcomes.copy()
                observations[ended] = self.restart(ended)
        self._latest = observations
        rewards = np.array(rewards, np.float64).reshape(self.num_envs)
        return Step(outcomes, rewards, terminated, truncated, observations, started, watched)

    def restart(self, envs: Mask) -> NDArray[Any]:
        return self._copy(self.envs.reset(options={"reset_mask": envs.copy()})[0])[envs]

    def close(self) -> None:
        if self._owned:
            self.envs.close()

    def _copy(self, observations: Any) -> NDArray[Any]:
        return self._batch(observations, self.num_envs).copy()

    def _with_final_observations(
        self, observations: NDArray[Any], infos: Mapping[str, Any], ended: Mask
    ) -> NDArray[Any]:
        if "final_obs" not in infos:
            raise PPOError(
                "The vector env declares same-step autoreset, but ended an episode without "
                "info['final_obs']. Add it, or correct metadata['autoreset_mode']."
            )
        final = [infos["final_obs"][i] for i in np.flatnonzero(ended)]
        outcomes = observations.copy()
        outcomes[ended] = self._batch(final, len(final))
        return outcomes

    def _check_final_observations(
        self, outcomes: NDArray[Any], observations: NDArray[Any], truncated: Mask
    ) -> None:
        if self._distrust_final and outcomes.ndim > 1 and truncated.any():
            self._distrust_final = False
            final = outcomes[truncated]
            if (final == observations[truncated]).all() and (
                final != self._latest[truncated]
            ).any():
                warn(
                    "info['final_obs'] equals the next episode's first observation. If the env "
                    "reuses one array, the reset has overwritten it and truncated episodes "
                    "bootstrap from the wrong state: return a copy, or use next-step autoreset."
                )

    def _read_infos(self, infos: Mapping[str, Any], envs: Mask, into: dict[str, Any]) -> None:
        for key in self.info_keys:
            if key in infos:
                for i in np.flatnonzero(envs & infos.get(f"_{key}", True)):
                    self._read_info({key: infos[key][i]}, int(i), into)


def _autoreset_mode(envs: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    # The attribute first: some vector envs share one metadata dict between instances.
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    if mode is None:
        raise ConfigError(
            f"{type(envs).__name__} does not say when it resets. Set its "
            "metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode"
        )
    return AutoresetMode(mode)
