"""Envs stepped one after another in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo.arrays import Array, snapshot
from ppo.config.schema import Config
from ppo.envs.backend import Backend, Step, not_a_number, watched_keys
from ppo.envs.registry import Env
from ppo.errors import ConfigError
from ppo.seeding import episode_seed
from ppo.spaces.kinds import portable
from ppo.spaces.masks import MASK_KEY


class SyncBackend(Backend):
    """Every observation is copied as it arrives, since an env may go on editing its array.

    In a worker, `first_index` is the number that its first env has among all envs.
    """

    name = "sync"

    def __init__(self, envs: Sequence[Env], config: Config, first_index: int = 0) -> None:
        first = envs[0]
        super().__init__(len(envs), first.observation_space, first.action_space, config)
        self.envs = envs
        self.time_limit = first.spec.max_episode_steps if first.spec else None
        self.env_name = first.spec.id if first.spec else type(first.unwrapped).__name__
        self._first_index = first_index
        self._info_keys = set(watched_keys(config))
        self._noticed_keys = self._info_keys | {MASK_KEY}
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ConfigError("the env function must build a new env on every call")
        for index, env in enumerate(envs, first_index):
            own = (portable(env.observation_space), env.action_space)
            if own != (self.observation_space, self.action_space):
                raise ConfigError(f"env {index} has other spaces than env {first_index}: {own}")

    def reset(self, seed: int) -> Array:
        self._seed, self._episodes = seed + self._first_index, [0] * self.num_envs
        return self.restart(np.ones(self.num_envs, bool))

    def step(self, actions: Array) -> Step:
        results: list[Any] = []
        rewards, terminations, truncations = [], [], []
        watched: dict[str, Any] = {}
        for env, action in zip(self.envs, self.action_layout.members(actions), strict=True):
            result, reward, terminated, truncated, info = env.step(action)
            if info and not self._noticed_keys.isdisjoint(info):
                self._read_info(info, len(results), watched)
            if self.masks is not None and not (terminated or truncated):
                self._read_mask(len(results), result, info)
            results.append(snapshot(result))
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

    def restart(self, envs: NDArray[np.bool_]) -> Array:
        first = [self._reset_one(index) for index in np.flatnonzero(envs).tolist()]
        return self._batch(first, len(first))

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _reset_one(self, index: int) -> Any:
        env, seed = self.envs[index], episode_seed(self._seed + index, self._episodes[index])
        self._episodes[index] += 1
        observation, info = env.reset(seed=seed)
        self.mask_reader.settle(env, observation, info)
        if self.mask_reader.active:
            self._read_mask(index, observation, info)
        return snapshot(observation)

    def _read_mask(self, index: int, observation: Any, info: dict[str, Any]) -> None:
        if self.masks is None:
            self.masks = np.ones((self.num_envs, self.mask_reader.format.size), bool)
        who = f"env {self._first_index + index}"
        self.masks[index] = self.mask_reader.read(self.envs[index], observation, info, who)

    def _read_info(self, info: dict[str, Any], env: int, into: dict[str, Any]) -> None:
        self.mask_reader.refuse_late_mask(info)
        for key in self._info_keys:
            if (value := info.get(key)) is not None:
                if key not in into:
                    into[key] = np.full(self.num_envs, np.nan)
                try:
                    into[key][env] = float(np.asarray(value).item())
                except (TypeError, ValueError):
                    raise not_a_number(key, value) from None
