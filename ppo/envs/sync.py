"""Envs stepped one after another in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo.envs.backend import Backend, Mask, Step
from ppo.envs.registry import Env
from ppo.errors import ConfigError


class SyncBackend(Backend):
    """Every observation is copied as it arrives, since an env may go on editing its array."""

    name = "sync"
    reason = "the envs are stepped in turn in this process"

    def __init__(self, envs: Sequence[Env], info_keys: Sequence[str]) -> None:
        first = envs[0]
        self.envs = envs
        self.num_envs = len(envs)
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.time_limit = first.spec.max_episode_steps if first.spec else None
        self.env_name = first.spec.id if first.spec else type(first.unwrapped).__name__
        self.info_keys = info_keys
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ConfigError("the env function must build a new env on every call")
        for index, env in enumerate(envs):
            own = (env.observation_space, env.action_space)
            if own != (self.observation_space, self.action_space):
                raise ConfigError(f"env {index} has other spaces than env 0: {own}")

    def reset(self, seed: int) -> NDArray[Any]:
        first = [np.array(env.reset(seed=seed + i)[0]) for i, env in enumerate(self.envs)]
        return self._batch(first, self.num_envs)

    def step(self, actions: NDArray[Any]) -> Step:
        count = self.num_envs
        results = []
        rewards, terminated, truncated = (
            np.empty(count),
            np.empty(count, bool),
            np.empty(count, bool),
        )
        watched: dict[str, Any] = {}
        for i, env in enumerate(self.envs):
            # `[i, ...]` keeps the action of a scalar Box an array, as its space requires.
            action = actions[i] if actions.dtype.kind != "f" else actions[i, ...]
            result, reward, terminated[i], truncated[i], info = env.step(action)
            results.append(np.array(result))
            rewards[i] = reward.item() if isinstance(reward, np.ndarray) else reward
            if info:
                self._read_info(info, i, watched)
        observations = outcomes = self._batch(results, count)
        ended = terminated | truncated
        if ended.any():
            observations = outcomes.copy()
            observations[ended] = self.restart(ended)
        return Step(outcomes, rewards, terminated, truncated, observations, ended, watched)

    def restart(self, envs: Mask) -> NDArray[Any]:
        first = [np.array(self.envs[i].reset()[0]) for i in np.flatnonzero(envs).tolist()]
        return self._batch(first, len(first))

    def close(self) -> None:
        for env in self.envs:
            env.close()
