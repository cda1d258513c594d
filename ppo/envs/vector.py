"""A Gymnasium VectorEnv, in any autoreset mode, on NumPy arrays or torch tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.backend import Backend, Step, not_a_number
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
        self.mode = self._autoreset_mode()
        self.idles = self.mode is AutoresetMode.NEXT_STEP
        self.reason = f"the given {type(envs).__name__}, autoreset mode {self.mode.value}"
        base = envs.unwrapped
        # Others, such as Gymnasium's native CartPole, ignore a reset mask and reset every env.
        self.can_restart = self.mode is AutoresetMode.DISABLED or isinstance(
            base, SyncVectorEnv | AsyncVectorEnv
        )
        self.parallel = isinstance(base, AsyncVectorEnv)
        self._owned = owned
        # In same-step mode Gymnasium does not copy `final_obs` before the reset, which an env
        # that reuses its array overwrites. We can prevent that in this process, but not in workers.
        same_step = self.mode is AutoresetMode.SAME_STEP
        self._distrust_final = same_step and isinstance(base, AsyncVectorEnv)
        if same_step and isinstance(base, SyncVectorEnv):
            base.envs = [
                env if isinstance(env, CopyObservation) else CopyObservation(env)
                for env in base.envs
            ]
        # Only a reset shows whether a vector env works on tensors.
        if type(envs) not in (SyncVectorEnv, AsyncVectorEnv):
            observations = envs.reset(seed=0)[0]
            self.device = observations.device if arrays.is_tensor(observations) else None

    def reset(self, seed: int) -> Array:
        self._latest = self._copy(self.envs.reset(seed=seed)[0], self.num_envs)
        self._idle = arrays.per_env(self._latest, False)
        return self._latest

    def step(self, actions: Array) -> Step:
        if self.device is not None:
            actions = self._as_tensor(actions)
        result, rewards, terminated, truncated, infos = self.envs.step(actions)
        observations = self._copy(result, self.num_envs)
        rewards = arrays.convert(rewards, observations, float).reshape(self.num_envs)
        terminated = arrays.convert(terminated, observations, bool)
        truncated = arrays.convert(truncated, observations, bool)
        info = read_infos(infos, self.info_keys, ~self._idle, {})
        if self.mode is AutoresetMode.DISABLED:
            return self._step_with_resets(observations, rewards, terminated, truncated, info)
        step = Step(observations, rewards, terminated, truncated, observations, self._idle, info)
        if self.mode is AutoresetMode.NEXT_STEP:
            self._idle = step.ended
            return step
        step.started = step.ended
        if step.ended.any():
            if "final_info" in infos:
                info = read_infos(infos, self.info_keys, ~step.ended, {})
                step.info = read_infos(infos["final_info"], self.info_keys, step.ended, info)
            step.outcomes = arrays.copy(observations)
            step.outcomes[step.ended] = self._final_observations(infos, step.ended)
            self._check_final_observations(step)
        self._latest = observations
        return step

    def restart(self, envs: Array) -> Array:
        observations = self.envs.reset(options={"reset_mask": arrays.copy(envs)})[0]
        return self._copy(observations, self.num_envs)[envs]

    def close(self) -> None:
        if self._owned:
            self.envs.close()

    def _autoreset_mode(self) -> AutoresetMode:
        # The attribute first: some vector envs share one metadata dict between instances.
        envs = self.envs
        mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get(
            "autoreset_mode"
        )
        if mode is None:
            raise ConfigError(
                f"{type(envs).__name__} does not say when it resets. Set its "
                "metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode"
            )
        return AutoresetMode(mode)

    def _as_tensor(self, array: Array) -> Array:
        return arrays.namespace(self._latest).as_tensor(array, device=self.device)

    def _copy(self, observations: Any, count: int) -> Array:
        return arrays.copy(self._batch(observations, count))

    def _final_observations(self, infos: Mapping[str, Any], ended: Array) -> Array:
        if "final_obs" not in infos:
            raise PPOError(
                "The vector env declares same-step autoreset, but ended an episode without "
                "info['final_obs']. Add it, or correct metadata['autoreset_mode']."
            )
        final = infos["final_obs"]
        if arrays.is_tensor(final) or (isinstance(final, np.ndarray) and final.dtype != object):
            final = final[ended]
        else:
            final = [each for each, over in zip(final, ended.tolist(), strict=True) if over]
        batch = self._copy(final, len(final))
        return batch if self.device is None else self._as_tensor(batch)

    def _check_final_observations(self, step: Step) -> None:
        if self._distrust_final and step.outcomes.ndim > 1 and (cut := step.truncated).any():
            self._distrust_final = False
            final = step.outcomes[cut]
            if (final == step.observations[cut]).all() and (final != self._latest[cut]).any():
                warn(
                    "info['final_obs'] equals the next episode's first observation. If the env "
                    "reuses one array, the reset has overwritten it and truncated episodes "
                    "bootstrap from the wrong state: return a copy, or use next-step autoreset."
                )


def read_infos(
    infos: Mapping[str, Any], keys: Sequence[str], envs: Array, into: dict[str, Array]
) -> dict[str, Array]:
    """Add the watched `keys` of a batched info to a Step's `info`, for `envs` alone."""
    for key in keys:
        if key in infos:
            try:
                values = arrays.convert(infos[key], envs, float).reshape(len(envs))
            except (TypeError, ValueError, RuntimeError):
                raise not_a_number(key, infos[key]) from None
            reported = envs & arrays.convert(infos.get(f"_{key}", True), envs, bool)
            into[key] = arrays.namespace(envs).where(reported, values, into.get(key, np.nan))
    return into
