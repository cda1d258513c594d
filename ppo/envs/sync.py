"""Envs stepped one after another in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo.envs.backend import Backend, Step, not_a_number
from ppo.envs.registry import Env
from ppo.errors import ConfigError


class SyncBackend(Backend):
    """Every observation is copied as it arrives, since an env may go on editing its array."""

    name = "sync"

    def __init__(self, envs: Sequence[Env], info_keys: Sequence[str]) -> None:
        first = envs[0]
        self.envs = envs
        self.num_envs = len(envs)
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.time_limit = first.spec.max_episode_steps if first.spec else None
        self.env_name = first.spec.id if first.spec else type(first.unwrapped).__name__
        self._info_keys = set(info_keys)
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ConfigError("the env function must build a new env on every call")
        for index, env in enumerate(envs):
            own = (env.observation_space, env.action_space)
            if own != (self.observation_space, self.action_space):
                raise ConfigError(f"env {index} has other spaces than env 0: {own}")

    def reset(self, seed: int) -> NDArray[Any]:
        first = [np.array(env.reset(seed=seed + i)[0]) for i, env in enumerate(self.envs)]
        return np.asarray(self._batch(first, self.num_envs))

    def step(self, actions: NDArray[Any]) -> Step:
        each_action: Any = actions
        if (
            actions.ndim == 1
        ):  # ints, which envs check faster than NumPy's; or a scalar Box's arrays
            scalar_box = not hasattr(self.action_space, "n")
            each_action = map(np.asarray, actions) if scalar_box else actions.tolist()
        results: list[NDArray[Any]] = []
        rewards, terminations, truncations = [], [], []
        watched: dict[str, Any] = {}
        for env, action in zip(self.envs, each_action, strict=True):
            result, reward, terminated, truncated, info = env.step(action)
            if info and not self._info_keys.isdisjoint(info):
                self._read_info(info, len(results), watched)
            results.append(np.array(result))
            rewards.append(reward.item() if isinstance(reward, np.ndarray) else reward)
            terminations.append(bool(terminated))
            truncations.append(bool(truncated))
        return self._step_with_resets(
            self._batch(results, self.num_envs),
            np.array(rewards, np.float64),
            np.array(terminations),
            np.array(truncations),
            watched,
        )

    def restart(self, envs: NDArray[np.bool_]) -> NDArray[Any]:
        first = [np.array(self.envs[i].reset()[0]) for i in np.flatnonzero(envs).tolist()]
        return np.asarray(self._batch(first, len(first)))

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _read_info(self, info: dict[str, Any], env: int, into: dict[str, Any]) -> None:
        for key in self._info_keys:
            if (value := info.get(key)) is not None:
                if key not in into:
                    into[key] = np.full(self.num_envs, np.nan)
                try:
                    into[key][env] = float(np.asarray(value).item())
                except (TypeError, ValueError):
                    raise not_a_number(key, value) from None
