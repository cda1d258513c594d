"""Wrappers around one env."""

from typing import Any

import gymnasium as gym
import numpy as np

from ppo.envs.registry import Env


class ActionRepeat(gym.Wrapper[Any, Any, Any, Any]):
    """Plays each action `times` times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: Env, times: int) -> None:
        super().__init__(env)
        self.times = times

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += np.asarray(reward).item()
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class CopyObservation(gym.ObservationWrapper[Any, Any, Any]):
    def observation(self, observation: Any) -> Any:
        return np.array(observation)
