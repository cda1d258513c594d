"""Wrappers around one env."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from ppo.arrays import snapshot
from ppo.envs.backends.conventions import unpack_reset, unpack_step
from ppo.envs.infos import InfoReader
from ppo.envs.making.registry import Env
from ppo.envs.mask_reader import MaskReader


class ActionRepeat(gym.Wrapper[Any, Any, Any, Any]):
    """Plays each action `times` times and sums the rewards, those of critics included.

    It stops early when the episode ends, or when a mask makes the action illegal.
    """

    def __init__(
        self, env: Env, times: int, mask_setting: str, infos: InfoReader | None = None
    ) -> None:
        super().__init__(env)
        self.times, self._infos = times, infos
        self._masks = MaskReader(mask_setting, env.action_space)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = unpack_reset(self.env.reset(**arguments), None)
        self._masks.settle(self.env, observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, streams = 0.0, dict[str, float]()
        for _ in range(self.times):
            result = self.env.step(snapshot(action))
            observation, reward, terminated, truncated, info = unpack_step(result, None)
            total += reward
            if self._infos is not None:
                self._infos.add_up_streams(info, streams)
            if terminated or truncated or not self._allows(action, observation, info):
                break
        return observation, total, terminated, truncated, {**info, **streams} if streams else info

    def _allows(self, action: Any, observation: Any, info: dict[str, Any]) -> bool:
        masks = self._masks
        return not masks.active or masks.format.allows(
            masks.read(self.env, observation, info, "an env"), action
        )


class KeepFeatures(gym.ObservationWrapper[Any, Any, Any]):
    """Shows only these entries of a vector observation, which makes an env partly observable."""

    def __init__(self, env: Env, indices: Sequence[int]) -> None:
        super().__init__(env)
        space, self._indices = env.observation_space, list(indices)
        if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
            raise ValueError(f"KeepFeatures needs a vector observation, not {space}")
        if not indices or not set(indices) <= set(range(space.shape[0])):
            raise ValueError(f"'indices' must be from 0 to {space.shape[0] - 1}, not {indices}")
        low, high = space.low[self._indices], space.high[self._indices]
        self.observation_space = gym.spaces.Box(low, high, dtype=np.dtype(space.dtype).type)

    def observation(self, observation: Any) -> Any:
        return np.asarray(observation)[self._indices]


class CopyObservation(gym.ObservationWrapper[Any, Any, Any]):
    """Copies every observation, for an env that goes on editing the array that it returned."""

    def observation(self, observation: Any) -> Any:
        return snapshot(observation)
