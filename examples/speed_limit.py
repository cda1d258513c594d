"""A wrapper that gives a MuJoCo runner a cost: 1 for each step above a speed limit."""

from typing import Any, SupportsFloat

import gymnasium as gym


class SpeedLimit(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], limit: float = 3.2096) -> None:
        super().__init__(env)
        self.limit = limit

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info["cost"] = float(info["x_velocity"] > self.limit)
        return observation, reward, terminated, truncated, info
